"""Seeded random folders, and random edits to them."""

import random
import shutil

# Some are each other's folders, so a file and a folder can swap places.
PATHS = ["a", "b.txt", "d", "d/a", "d/e/f", "with space", "é", "new\nline", "-x", "*", "g/h"]


class RandomTree:
    """Edits the files under a folder."""

    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)

    def edit(self, count):
        for _ in range(count):
            files = [path for name in PATHS if self._is_file(path := self.folder / name)]
            edits = [self._change_lines] * 4 + [self._chmod, self._move, self._delete, self._fill]
            if files and self.random.random() < 0.75:
                self.random.choice(edits)(self.random.choice(files))
            else:
                self._fill(self._free_place())

    def fill(self, count):
        for _ in range(count):
            self._fill(self._free_place())

    def _is_file(self, path):
        return path.parent.resolve() == path.parent and (path.is_symlink() or path.is_file())

    def _free_place(self):
        path = self.folder / self.random.choice(PATHS)
        for place in reversed(
            [path, *path.parents[: len(path.relative_to(self.folder).parts) - 1]]
        ):
            if self._is_file(place):
                place.unlink()
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _line(self):
        return b"%x\n" % self.random.getrandbits(64)

    def _fill(self, path):
        path.unlink(missing_ok=True)
        text = b"".join(self._line() for _ in range(30))
        match self.random.choice(["text"] * 5 + ["crlf", "binary", "link"]):
            case "link":
                path.symlink_to(self._line().decode().strip())
            case "binary":
                path.write_bytes(b"\0" + self.random.randbytes(200))
            case kind:
                path.write_bytes(text.replace(b"\n", b"\r\n") if kind == "crlf" else text)

    def _change_lines(self, path):
        if not path.is_symlink():
            lines = path.read_bytes().splitlines(keepends=True)
            at, removed = self.random.randrange(len(lines) + 1), self.random.randrange(3)
            lines[at : at + removed] = [self._line() for _ in range(self.random.randrange(1, 3))]
            path.write_bytes(b"".join(lines))

    def _chmod(self, path):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode ^ 0o111)

    def _move(self, path):
        aside = path.rename(self.folder / "aside")
        aside.rename(self._free_place())

    def _delete(self, path):
        path.unlink()
