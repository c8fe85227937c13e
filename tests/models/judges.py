"""Python models that play the judge."""

import re


def part(prompt, name):
    return re.findall(rf"(?s)<{name}>\n(.*?)\n</{name}>", prompt)


def echo(batch):
    return [part(prompt, "response")[0] for prompt in batch["prompt"]]


def exact(batch):
    return [f"[[{int(part(each, 'response')[0] in part(each, 'reference'))}]]" for each in batch["prompt"]]


def longer(batch):
    """Between equals it takes the first."""
    sizes = [(len(part(each, "response_A")[0]), len(part(each, "response_B")[0])) for each in batch["prompt"]]
    return [f"{a} against {b}: [[{'A' if a >= b else 'B'}]]" for a, b in sizes]
