"""Strategies that spoil something valid: bytes, text, or a tree of dicts and lists."""

import copy
import re

from hypothesis import strategies as st

NUMBERS = [0, 1, -1, 2, 7, 255, 10**9, 2**31, 10**12, 2**63 - 1, 2**63, 10**400]
ODD_VALUES = [*NUMBERS, None, True, 0.5, -0.5, 1e308, -1e308, 5e-324, float("inf"), float("nan")]
ODD_VALUES += ["", "x", "1", "\0", "\udc80", [], {}, [0], [[]], ["x"], [10**12], {"x": 1}]


@st.composite
def edited(draw, valid, pieces):
    """Text or bytes with up to three edits: a piece put in or over it, a part cut or doubled, a number changed."""
    text = isinstance(valid, str)
    for _ in range(draw(st.integers(1, 3))):
        # Hypothesis favours small integers, which would leave all but the start alone.
        start = draw(st.integers(0, 2**16)) * 7919 % (len(valid) + 1)
        end = start + draw(st.sampled_from([0, 0, 1, 1, 2, 5, 40]))
        how = draw(
            st.sampled_from(["put", "put", "overwrite", "overwrite", "cut", "double", "number", "end"])
        )
        if how in ("put", "overwrite"):
            new = draw(pieces)
            end = start + len(new) if how == "overwrite" else end
        elif how == "number" and (digits := re.compile("[0-9]+" if text else b"[0-9]+").search(valid, start)):
            (start, end), new = digits.span(), str(draw(st.sampled_from([*NUMBERS, "9" * 5000])))
            new = new if text else new.encode()
        else:
            new, end = valid[start:end] * (2 * (how == "double")), len(valid) if how == "end" else end
        valid = valid[:start] + new + valid[end:]
    return valid


def places(tree, path=()):
    """The path to every value in a tree."""
    for key in tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield (*path, key)
        yield from places(tree[key], (*path, key))


def at(tree, path):
    for key in path:
        tree = tree[key]
    return tree


@st.composite
def changes(draw, tree, values=lambda old: st.sampled_from(ODD_VALUES)):
    """One change to a tree, for `changed`. `values(old)` is a strategy for what may replace a value."""
    paths = list(places(tree))
    path, other = (paths[draw(st.integers(0, 2**16)) * 7919 % len(paths)] for _ in range(2))
    how = draw(st.sampled_from(["set", "set", "set", "set", "copy", "delete", "rename", "repeat"]))
    if how in ("set", "copy"):
        return path, "set", draw(values(at(tree, path))) if how == "set" else at(tree, other)
    return path, how, None


def changed(tree, change):
    (*path, key), how, value = change
    tree = copy.deepcopy(tree)
    parent = at(tree, path)
    if how == "set":
        parent[key] = copy.deepcopy(value)
    elif how == "delete":
        del parent[key]
    elif isinstance(parent, dict):
        parent[f"{key}x"] = parent.pop(key) if how == "rename" else parent[key]
    else:
        parent.append(parent.pop(key) if how == "rename" else parent[key])
    return tree
