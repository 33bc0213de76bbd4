"""What a peer's patch may touch."""

import asyncio

import pytest

from threadline.core.changes import Diff, DiffSegment, FileChange
from threadline.core.errors import ThreadlineError
from threadline.router.landing.patch_checks import check_patches


def adds(path, mode="100644"):
    return (
        f"diff --git a/{path} b/{path}\nnew file mode {mode}\n"
        f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x\n"
    )


def check(listed, patch, size=None):
    size = len(patch) if size is None else size
    diff = Diff(files=[FileChange(path=listed, status="added", patch_size=size)])
    asyncio.run(check_patches([DiffSegment(diff=diff, patch=patch.encode())]))


def test_an_ordinary_patch_passes():
    check("src/a.py", adds("src/a.py"))
    check("a.py", adds("src/a.py", "100755"))  # The peer's agent works in src.


@pytest.mark.parametrize(
    "path",
    ["../out", "a/../../out", ".git/hooks/pre-commit", "sub/.GIT/config", ".env", "claude.md"],
)
def test_a_path_outside_the_folder_or_with_settings_is_refused(path):
    with pytest.raises(ThreadlineError, match="refused"):
        check(path, adds(path))


@pytest.mark.parametrize(
    ("patch", "size"),
    [
        (adds("a", "120000"), None),
        (adds("a", "160000"), None),
        (adds("other"), None),
        (adds("a") + adds("other"), None),
        (adds("a") + adds("other"), len(adds("a"))),
        ("diff --git a/.env b/a\nsimilarity index 100%\ncopy from .env\ncopy to a\n", None),
        ("diff --git a/b b/a\nsimilarity index 100%\nrename from b\nrename to a\n", None),
        ("not a patch\n", None),
    ],
)
def test_a_link_or_anything_that_the_list_of_files_hides_is_refused(patch, size):
    with pytest.raises(ThreadlineError, match="refused"):
        check("a", patch, size)


def test_a_file_with_no_patch_stops_the_merge():
    with pytest.raises(ThreadlineError, match="No patch came for image"):
        check("image", "")
