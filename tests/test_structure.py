"""The rules of the design that import-linter can't hold."""

import ast
import re
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "threadline"


def files_with(pattern):
    paths = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text("utf-8")))
    return {path.relative_to(SOURCE).as_posix() for path in paths}


def test_sql_is_only_in_stores():
    found = files_with(r"\b(SELECT .* FROM|(INSERT|REPLACE) INTO|UPDATE \w+ SET|DELETE FROM)|db\.")
    allowed = r"store/\w+\.py|features/\w+/store\.py|relay/\w+\.py|daemon/wiring\.py"
    assert found and [path for path in found if not re.fullmatch(allowed, path)] == []


def test_only_the_controller_saves_a_threads_state():
    assert files_with(r"states\.save\(") == {"router/thread_state.py"}


def test_only_the_follower_reads_on_in_the_journal():
    assert files_with(r"journal\.after\(") == {"store/journal.py"}


def test_each_module_and_each_class_with_behaviour_says_what_it_is_for():
    missing = []
    for path in [*SOURCE.rglob("*.py"), *SOURCE.with_name("cli").glob("*.py")]:
        module = ast.parse(path.read_text("utf-8"))
        classes = [one for one in module.body if isinstance(one, ast.ClassDef) and acts(one)]
        unexplained = (node for node in [module, *classes] if not ast.get_docstring(node))
        missing += [f"{path} {getattr(node, 'name', '')}" for node in unexplained]
    assert missing == []


def acts(node):
    """Whether the class has a method that is more than a property or a validator."""
    methods = (one for one in node.body if isinstance(one, ast.FunctionDef | ast.AsyncFunctionDef))
    return any(not method.decorator_list for method in methods)
