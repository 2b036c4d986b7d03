"""Builds a kernel twice: with NVRTC for real cards, and with g++ for the emulator."""

import ctypes
import hashlib
import json
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".emulator_cache"
ARCHITECTURES = ("sm_75", "sm_90", "sm_120")
CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")
# As NVRTC does, fuse products with the sums that take them.
FUSING = ("-ffp-contract=fast", "-fexpensive-optimizations", *["-mfma"] * (platform.machine() == "x86_64"))
DYNAMIC_SHARED = "extern __shared__ __align__(16) unsigned char shared_bytes[];"
HEADERS = [HERE / "language.h", *sorted((HERE / "intrinsics").glob("*.h"))]


class KernelFault(AssertionError):
    """A kernel would fail, or misbehave, on a real card."""


def _cached(suffix, inputs, build):
    path = CACHE / (hashlib.sha256("\0".join(inputs).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        build(partial)
        partial.replace(path)
    return path


def _gxx(*arguments, text=None):
    command = ["g++", "-std=c++17", "-fPIC", f"-I{HERE}", *map(str, arguments)]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise KernelFault(f"g++ failed:\n{result.stderr}")


@cache
def runtime():
    files = [HERE / "runtime.cpp", HERE / "runtime.h"]
    flags = ["-O2", "-U_FORTIFY_SOURCE", "-fcf-protection=none", "-shared"]  # Fibers jump between stacks.
    path = _cached(".so", [f.read_text() for f in files], lambda out: _gxx(*flags, files[0], "-o", out))
    return ctypes.CDLL(str(path), mode=ctypes.RTLD_GLOBAL)


def for_cpu(code, expression):
    code = code.replace(DYNAMIC_SHARED, "unsigned char* shared_bytes = dynamic_shared_memory;")
    text = "\n".join([*(header.read_text() for header in HEADERS), code, f"ENTRY({expression})"])
    flags = ["-O1", "-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0", "-fvisibility=hidden"]
    flags += ["-fno-strict-aliasing", "-fwrapv", "-fno-builtin", "-fno-gnu-unique", "-w", *FUSING]

    def build(out):
        _gxx(*flags, "-xc++", "-c", "-", "-o", f"{out}.o", text=text)
        # No start files, whose flags would share the .bss with shared memory.
        _gxx("-shared", "-nostartfiles", f"{out}.o", "-o", out)
        os.remove(f"{out}.o")

    runtime()
    return ctypes.CDLL(str(_cached(".so", [text, *flags], build)))


def for_cards(code, expression, options):
    """Compile for each architecture. Gives the parameters' widths, and the worst use of resources."""

    def build(out):
        try:
            reports = [_nvrtc(code, expression, [*options, *CUPY_OPTIONS], card) for card in ARCHITECTURES]
        except KernelFault as fault:  # Kept, so that each test that meets it need not compile again.
            reports = [{"fault": str(fault)}]
        out.write_text(json.dumps({key: max(report[key] for report in reports) for key in reports[0]}))

    inputs = [code, expression, *options, Path(__file__).read_text()]
    report = json.loads(_cached(".json", inputs, build).read_text())
    if "fault" in report:
        raise KernelFault(report["fault"])
    return report


def _nvrtc(code, expression, options, architecture):
    from cuda.bindings import nvrtc

    def fetch(size_of, read):
        buffer = b" " * size_of(program)[1]
        read(program, buffer)
        return buffer.decode()

    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, expression.encode())
    flags = [flag.encode() for flag in (*options, f"-arch={architecture}", "--ptxas-options=-v")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
    log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise KernelFault(f"NVRTC cannot compile {expression} for {architecture}:\n{log}")
    name = nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode()
    ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)

    usage = log.partition(f"Function properties for {name}\n")[2].partition("Compiling entry")[0]
    if int(re.search(r"(\d+) bytes spill stores", usage)[1]):
        raise KernelFault(f"{expression} spills registers on {architecture}:\n{usage}")
    entry = ptx.partition(f".entry {name}(")[2].partition("{")[0]
    parameters = re.findall(r"\.param (?:\.align \d+ )?\.[a-z](\d+) .*?(?:\[(\d+)\])?,?\n", entry)
    static_shared = re.search(r"(\d+) bytes smem", usage)
    bound = re.search(r"\.maxntid (\d+)", entry)
    return {
        "widths": [int(bits) // 8 * int(count or 1) for bits, count in parameters],
        "registers": int(re.search(r"Used (\d+) registers", usage)[1]),
        "static_shared": int(static_shared[1]) if static_shared else 0,
        "most_threads": int(bound[1]) if bound else 1024,
    }
