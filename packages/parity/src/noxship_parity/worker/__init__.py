"""The code that runs inside the checked environment, where noxship is not installed.

`__main__` loads this folder as the top-level package `noxship_worker`. So its imports are
relative, it needs only torch, Megatron and the standard library, and it runs on Python 3.10.
"""
