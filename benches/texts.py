"""The text that the benchmarks run on: a file of the user's, or a built-in default."""

import json
from collections.abc import Sequence
from itertools import cycle, islice, product
from pathlib import Path

PARTS = ["chain", "saddle", "rear brake", "front light", "pump", "lock", "helmet", "child seat", "bell", "left pedal"]

QUESTIONS = [
    "How do I replace the {}?",
    "Is the {} covered by the warranty?",
    "My {} broke on the way to work this morning. What should I do?",
    "Can I return the {} without the receipt?",
    "Why was I charged twice for one {}?",
    "When will the {} I ordered last week arrive?",
    "What does a new {} cost, fitted?",
    "The {} rattles on cobbles. Is it safe to keep riding?",
    "Do you have a cheaper {} in stock?",
    "I was sent the wrong {} and I leave on a tour on Friday. Could you swap it before then?",
]

OPINIONS = [
    "Great {}.",
    "The {} works perfectly.",
    "The {} fell apart within a week.",
    "A flimsy, overpriced {}.",
    "I have used this {} daily for two years and it is still as good as new.",
    "Nobody at the shop could explain why the {} keeps coming loose, and nobody called back.",
    "Best {} I have owned.",
    "This {} was a waste of money.",
    "Fitting the {} was quick and easy.",
    "I regret buying the {}.",
]
CONTEXTS = ["", "Update: ", "In short: ", "Second order. ", "After one wet winter of commuting: "]

# Shares no prefix with the measured text beyond the chat template, so no side can have cached what is measured.
WARM_UP = [
    f"{opening} {subject}."
    for opening, subject in product(
        [
            "Describe",
            "Write one cheerful line about",
            "Name three things that a curious child might ask about",
            "Praise",
        ],
        ["tides", "volcanoes", "the rings of Saturn", "bees and their hives"],
    )
]


def built_in_questions() -> list[str]:
    return [question.format(part) for part, question in product(PARTS, QUESTIONS)]


def built_in_reviews() -> list[str]:
    return [context + opinion.format(part) for context, part, opinion in product(CONTEXTS, PARTS, OPINIONS)]


def read(path: Path) -> list[str]:
    """The `text` field of each row of a JSON Lines file."""
    texts = []
    with path.open(encoding="utf-8") as lines:
        for number, line in enumerate(lines, start=1):
            match _parse(line):
                case {"text": str(text)}:
                    texts.append(text)
                case _ if line.strip():
                    raise ValueError(f'{path}, line {number}: expected a JSON object with a string in "text"')
    if not texts:
        raise ValueError(f"{path} has no rows")
    return texts


def repeated(texts: Sequence[str], count: int) -> list[str]:
    return list(islice(cycle(texts), count))


def _parse(line: str) -> object:
    try:
        return json.loads(line)
    except json.JSONDecodeError:
        return None
