import os
import runpy

runpy.run_path(os.path.join(os.path.dirname(os.path.dirname(__file__)), "__main__.py"))  # noqa
