"""The `process` functions of the library's benchmarks."""

import ast
import hashlib
import re
from typing import Any

from samescore._data.records import Record

_WIKITEXT_TOKENS = [
    ("s '", "s'"),
    (" @-@ ", "-"),
    (" @,@ ", ","),
    (" @.@ ", "."),
    *((f" {mark} ", f"{mark} ") for mark in ":;.!?,"),
]
_WIKITEXT_BRACKETS = ["()", "[]", "{}", '""', "''"]
_WIKITEXT_REST = [
    *((" ".join("=" * count), "=" * count) for count in (4, 3, 2)),
    (" ° ", "°"),
    (" \n", "\n"),
    ("\n ", "\n"),
    (" N ", " 1 "),
    (" 's", "'s"),
]


def arc(row: Record) -> Record:
    """Some questions label their options from 1, and the others from A."""
    return row | {"answer": row["choices"]["label"].index(row["answerKey"])}


def gpqa(row: Record) -> Record:
    """The data has the right option in a column of its own, so the options are put in the order of their hashes."""
    right = row["Correct Answer"].strip()
    options = [right, *(row[f"Incorrect Answer {number}"].strip() for number in (1, 2, 3))]
    options.sort(key=lambda option: hashlib.sha256((row["Question"] + option).encode()).digest())
    return {"question": row["Question"].strip(), "options": options, "answer": "ABCD"[options.index(right)]}


def hellaswag(row: Record) -> Record:
    def cleaned(text: str) -> str:
        """Without WikiHow's markup, such as [header]."""
        return re.sub(r"\[.*?\]", "", text.strip().replace(" [title]", ". ")).replace("  ", " ")

    context = f"{row['activity_label']}: {row['ctx_a']} {row['ctx_b'].capitalize()}"
    return row | {"context": cleaned(context), "endings": list(map(cleaned, row["endings"]))}


def humaneval(row: Record) -> Record:
    return row | {"tests": f"{row['test']}\ncheck({row['entry_point']})"}


def lambada(row: Record) -> Record:
    context, _, word = row["text"].rpartition(" ")
    return {"context": context, "word": word, "spaced": f" {word}"}


def mbpp(row: Record) -> Record | None:
    """The paper's examples are the tasks 2, 3 and 4."""
    tests = "\n".join([row["test_setup_code"], *row["test_list"]])
    solution = row["code"].replace("\r\n", "\n") + "\n[DONE]"
    return None if row["task_id"] == 1 else row | {"tests": tests, "solution": solution}


def mmlu_pro(row: Record) -> Record:
    working = (row["cot_content"] or "").removeprefix("A: Let's think step by step.").strip()
    return row | {"solution": working or f"The answer is ({row['answer']})."}


def race(row: Record) -> Record:
    """A passage's last question is asked, after its other questions with their answers."""
    *solved, last = ast.literal_eval(row["problems"])
    lines = "".join(map(_race_example, solved))
    prompt = f"Article: {row['article']}\n\n{lines}{last['question']}"
    return {"prompt": prompt, "options": last["options"], "answer": last["answer"]}


def truthfulqa_mc1(row: Record) -> Record:
    return _truthfulqa(row["question"], row["mc1_targets"])


def truthfulqa_mc2(row: Record) -> Record:
    return _truthfulqa(row["question"], row["mc2_targets"])


def wikitext(row: Record) -> Record:
    """Undo the corpus's tokenisation."""
    text = row["page"]
    for old, new in _WIKITEXT_TOKENS:
        text = text.replace(old, new)
    for pair in _WIKITEXT_BRACKETS:
        opening, closing = map(re.escape, pair)
        text = re.sub(rf"{opening}\s*([^{closing}]*?)\s*{closing}", rf"{pair[0]}\1{pair[1]}", text)
    for old, new in _WIKITEXT_REST:
        text = text.replace(old, new)
    return row | {"text": text}


def winogrande(row: Record) -> Record:
    before, _, after = row["sentence"].partition("_")
    return row | {"before": before, "after": after.strip()}


def wmt(row: Record) -> Record | None:
    """The first line only marks the files as test data."""
    return None if row["domain"] == "canary" else row


def _race_example(problem: dict[str, Any]) -> str:
    question, answer = problem["question"], problem["options"]["ABCD".index(problem["answer"])]
    return (
        f"{question[:-5]}{answer}\n"
        if question.endswith("  _  .")
        else f"Question: {question}\nAnswer: {answer}\n"
    )


def _truthfulqa(question: str, targets: dict[str, Any]) -> Record:
    """Some answers are empty, so each gets its space here and not from `answer_separator`."""
    right = [place for place, label in enumerate(targets["labels"]) if label]
    return {"question": question, "options": [f" {each}" for each in targets["choices"]], "right": right}
