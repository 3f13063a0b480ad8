"""Telling one major of CUDA from another: in a package's name, and in what a library links."""

import re
from pathlib import Path

from noxship_envs.metadata.pins import Pin

_NUMBERED_AS_CUDA = (
    *("cuda-bindings", "cuda-python", "cuda-toolkit", "nvidia-cublas", "nvidia-cuda-cccl", "nvidia-cuda-crt"),
    *("nvidia-cuda-cupti", "nvidia-cuda-nvcc", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-npp"),
    *("nvidia-nvfatbin", "nvidia-nvjitlink", "nvidia-nvjpeg", "nvidia-nvtx", "nvidia-nvvm"),
)
_IN_NAME = re.compile(r"-cu(?:da)?(1\d)[\dx]?(?:-|$)")
_IN_LOCAL_VERSION = re.compile(r"\+.*?cu(?:da)?(1\d)")
# auditwheel puts a hash into the name of a library that it bundles.
_IN_SONAME = re.compile(
    r"lib(?:cudart|cublas|cublasLt|cupti|nvrtc|nvJitLink|nvjpeg|npp\w+)(?:[.-]\w+)?\.so\.(1\d)\b"
)


def major(version: str) -> int:
    return int(version.partition(".")[0])


def barrier(pin: Pin, wanted: int) -> str | None:
    """For a pin that belongs to another major, the constraint that keeps it out of a resolution."""
    if (found := _IN_NAME.search(pin.name)) and int(found[1]) != wanted:
        return f"{pin.name}<0"
    if (found := _IN_LOCAL_VERSION.search(pin.version)) and int(found[1]) != wanted:
        return f"{pin.name}!={pin.version}"
    if pin.name in _NUMBERED_AS_CUDA and pin.version and major(pin.version) != wanted:
        return f"{pin.name}=={wanted}.*"
    return None


def linked(library: Path) -> dict[str, int]:
    """The CUDA libraries that a shared library needs, with the major of each."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    try:
        with library.open("rb") as file:
            segments = [s for s in ELFFile(file).iter_segments() if isinstance(s, DynamicSegment)]
            needed = [vars(tag)["needed"] for segment in segments for tag in segment.iter_tags("DT_NEEDED")]
    except (ELFError, OSError):  # Linker scripts have such names too, and missing files are reported apart.
        return {}
    return {name: int(found[1]) for name in needed if (found := _IN_SONAME.match(name))}
