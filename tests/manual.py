"""Follows a page of the manual as its reader would: saves its files and runs its commands."""

import os
import re
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import preloaded
import yaml
from studies import REPOSITORY

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODELS = re.compile(r"HuggingFaceTB/SmolLM2-135M-Instruct|MoritzLaurer/[\w.-]+")
FILE_LINE = re.compile(r"[#%] (add to )?(\S+\.\w+)\n")


def page_text(name):
    return (REPOSITORY / "docs" / name).read_text()


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return old + new if isinstance(old, list) and isinstance(new, list) else new


class Reader:
    """Someone at a terminal, whose models are a tiny local one. `printed` has each command's output."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.printed = {}

    def with_tiny_model(self, text):
        return MODELS.sub(str(self.model), text)

    def follow(self, language, block):
        if language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                self.enter(line)
        elif language == "python":
            with chdir(self.folder), redirect_stdout(StringIO()) as output:
                exec(block, {})
            self.printed["python"] = output.getvalue()
        elif language != "text":
            self.save(block)

    def save(self, block):
        addition, name = FILE_LINE.match(block).groups()
        path, text = self.folder / name, self.with_tiny_model(block)
        if addition:
            both = merged(yaml.safe_load(self.with_tiny_model(path.read_text())), yaml.safe_load(text))
            text = yaml.safe_dump(both, sort_keys=False)
        path.write_text(text)

    def enter(self, line):
        command, _, comment = (part.strip() for part in line.partition("#"))
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
        elif not comment.startswith("needs "):
            self.run(command)
        elif command.startswith("snakemake "):
            self.run(f"{command} --dry-run")

    def run(self, command):
        search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=os.environ | preloaded.environment() | {"PATH": search_path},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=2400,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout[-6000:]}"
        self.printed[command] = done.stdout

    def lacks(self, text):
        """The results that a page names, and that are not there."""
        named = set(re.findall(r"`(results/[^`]+)`", text))
        assert named
        return sorted(name for name in named if not (self.folder / name).exists())
