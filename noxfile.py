# /// script
# dependencies = ["nox", "noxship @ file:."]
# ///
import noxship

noxship.register()
