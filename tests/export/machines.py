"""Linking C programs with exported models, and running them here or under QEMU."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferrule.export import c, export
from tests.support import unavailable

BOARD = Path(__file__).parents[2] / "examples" / "cortex-m4"


@dataclass
class Machine:
    triple: str | None
    cpu: str | None
    compiler: list
    emulator: list

    def export(self, folder, model, feeds, name="net", **options):
        files, summary = export(model, feeds, name, self.triple, self.cpu, **options)
        for file, contents in files.items():
            (folder / file).write_bytes(contents)
        return summary

    def run(self, folder, *flags):
        """Build main.c with every object in the folder. Gives the exit status and the output."""
        for tool in filter(
            lambda tool: not shutil.which(tool), self.compiler[:1] + self.emulator[:1]
        ):
            unavailable(f"this needs {tool}: see the packages in .ci/run")
        if self.triple == "x86_64" and platform.machine() != "x86_64":
            unavailable("this needs an x86-64 machine")
        sources = ["main.c", *folder.glob("*.o"), "-lm", "-Wall", "-Wextra", "-Werror", "-O1"]
        compiler, *settings = self.compiler
        subprocess.run(
            [compiler, *flags, *settings, *sources, "-o", "main"], cwd=folder, check=True
        )
        command = [*self.emulator, "./main"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
        return done.returncode, re.sub(r"qemu.*warning.*\n", "", done.stdout + done.stderr)

    def answers(self, folder, calls, like, *flags):
        """The outputs of these calls in a row, through a main.c of the test's own."""
        lines = []
        for arrays in calls:
            texts = (c.braces(map(str, x.tobytes())) for x in arrays)
            lines += ["{", *(f"static const char x{i}[] = {text};" for i, text in enumerate(texts))]
            inputs = c.braces(f"x{i}" for i in range(len(arrays)))
            lines += [f"if (net_run(workspace, (const void *[]){inputs}, outputs)) return 1;"]
            lines += [*(f"show(y{i}, {y.nbytes});" for i, y in enumerate(like)), "}"]
        source = DRIVER.format(
            data="\n".join(f"static char y{i}[{y.nbytes + 1}];" for i, y in enumerate(like)),
            outputs=c.braces(f"y{i}" for i in range(len(like))),
            calls="\n".join(lines).replace("const char", "const unsigned char"),
        )
        (folder / "main.c").write_text(source)
        status, text = self.run(folder, *flags)
        assert status == 0, text
        dumps = iter(text.split("."))
        return [
            [np.frombuffer(bytes.fromhex(next(dumps)), y.dtype).reshape(y.shape) for y in like]
            for _ in calls
        ]


DRIVER = """
#include <stdio.h>
#include <string.h>
#include "net.h"
static _Alignas(64) char workspace[NET_WORKSPACE_BYTES];
{data}
static void show(const char *y, int size) {{
    for (int i = 0; i < size; i++) {{
        const char *digits = "0123456789abcdef";
        puts((char[]){{digits[y[i] >> 4 & 15], digits[y[i] & 15], 0}});
    }}
    puts(".");
}}
int main(void) {{
    void *outputs[] = {outputs};
    memset(workspace, 0xA5, sizeof workspace);
    net_init(workspace);
    {calls}
    return 0;
}}
"""


def _arm(cpu):
    return Machine(
        "aarch64-linux-gnu",
        cpu,
        ["aarch64-linux-gnu-gcc", "-static"],
        ["qemu-aarch64", "-cpu", cpu],
    )


def _cortex(abi, *flags):
    compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", *flags, "-nostartfiles"]
    emulator = [
        "qemu-system-arm",
        "-M",
        "mps2-an386",
        "-nographic",
        "-nic",
        "none",
        "-semihosting",
        "-kernel",
    ]
    return Machine(
        f"thumbv7em-none-{abi}",
        None,
        [*compiler, "-T", BOARD / "board.ld", BOARD / "start.c"],
        emulator,
    )


MACHINES = {
    "host": Machine(None, None, ["cc"], []),
    "x86-64": Machine("x86_64", None, ["cc"], []),
    "avx2": Machine("x86_64", "haswell", ["cc"], ["qemu-x86_64", "-cpu", "max"]),
    "neon": _arm("cortex-a53"),
    "dotprod": _arm("cortex-a76"),
    "cortex-m4": _cortex("eabihf", "-mfloat-abi=hard"),
    "cortex-m4-soft": _cortex("eabi"),
}
MORE_RAM = "-Wl,--defsym=RAM_BYTES=4194304"
