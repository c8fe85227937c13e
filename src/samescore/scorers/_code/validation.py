"""Refusing tests that would fail every program, or pass every one."""

import ast
import functools
import re
import warnings
from collections.abc import Iterable

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef, ast.Import, ast.ImportFrom)
_TEST_NAME = re.compile(r"check|test(?:_\w*)?|Test(?:[A-Z_]\w*)?")
#: With these, the tests can find a definition without naming it.
_LOOKUPS = {"globals", "locals", "vars", "dir", "getmembers", "loadTestsFromModule", "loadTestsFromName"}
#: These return their failures, and raise nothing.
_QUIET_RUNNERS = ("unittest.TextTestRunner", "unittest.TestResult", "doctest.testmod")
_VERDICTS = {"wasSuccessful", "failures", "errors", "failed"}


@functools.lru_cache(maxsize=256)
def problem_with(tests: str) -> str | None:
    """Why these tests cannot grade a program, in words that continue "target[3] ..."; None if they can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(tests).body
    except (MemoryError, RecursionError, SyntaxError, ValueError) as error:
        return f"is not Python code ({error})."
    outside = _nodes(each for each in body if not isinstance(each, _DEFINITIONS))
    if not any(isinstance(node, ast.Assert | ast.Call | ast.Raise) for node in outside):
        return "runs no test: it has no assert or call outside its definitions. Add one, such as check(function)."
    nodes = _nodes(body)
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    used |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    calls = _library_calls(nodes)
    mains = [call for call, name in calls.items() if name == "unittest.main"]
    exiting = [call for call in mains if not any(map(_turns_off_exit, call.keywords))]
    quiet = [name for call, name in calls.items() if name in _QUIET_RUNNERS or call in {*mains} - {*exiting}]
    raising = _nodes(each for each in body if not isinstance(each, ast.ClassDef))
    if quiet and not (used & _VERDICTS and any(isinstance(node, ast.Assert | ast.Raise) for node in raising)):
        return (
            f"would pass a wrong program, since its call of {quiet[0]} does not raise when a test fails. End with "
            "unittest.main(), without exit=False, or assert that the result has no failures."
        )
    discarded = {node.value for node in nodes if isinstance(node, ast.Expr)}
    if any(name == "pytest.main" and call in discarded for call, name in calls.items()):
        return "calls pytest.main, which finds no tests here and does not raise. Call each test function instead."
    if any(
        node in exiting for node in _nodes(each for each in body[:-1] if not isinstance(each, _DEFINITIONS))
    ):
        return "has code after unittest.main(), which exits. Call that once, at the end."
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    if mains and not (any(each.bases for each in classes) and any(map(_has_test_method, classes))):
        return "runs no test: unittest.main() needs a TestCase with a method whose name starts with test."
    for each in () if used & _LOOKUPS else body:
        if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) or each.name in used:
            continue
        if mains and isinstance(each, ast.ClassDef) and each.bases:  # unittest finds it.
            continue
        if _TEST_NAME.fullmatch(each.name) or (
            isinstance(each, ast.ClassDef) and each.bases and _has_test_method(each)
        ):
            return f"defines {each.name}, but never runs it. Call it, or end with unittest.main() if it is a TestCase."
    return None


def _nodes(statements: Iterable[ast.stmt]) -> list[ast.AST]:
    return [node for each in statements for node in ast.walk(each)]


def _library_calls(nodes: list[ast.AST]) -> dict[ast.Call, str]:
    """Each call of `name` or `name.attribute`, with the name as it was before any import renamed it."""
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        if isinstance(node, ast.ImportFrom)
        else alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    calls: dict[ast.Call, str] = {}
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id=name)):
                calls[node] = imported.get(name, name)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=attribute)):
                calls[node] = f"{imported.get(name, name)}.{attribute}"
    return calls


def _turns_off_exit(keyword: ast.keyword) -> bool:
    return keyword.arg == "exit" and not (isinstance(keyword.value, ast.Constant) and keyword.value.value)


def _has_test_method(node: ast.ClassDef) -> bool:
    return any(
        isinstance(each, _FUNCTIONS) and each.name.startswith(("test", "runTest")) for each in node.body
    )
