"""Writes docs/api/ from the docstrings. A test fails if those pages are out of date."""

import inspect
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import weighin as wi
from weighin.experiment.options import Options

FOLDER = Path(__file__).parents[1] / "docs/api"
NOTICE = "<!-- Made by scripts/make_api.py from the docstrings. Edit those. -->"


def sections(thing):
    """The opening text, and then each heading's."""
    opening, *rest = re.split(r"^(\w+)\n-+\n", inspect.getdoc(thing) + "\n", flags=re.MULTILINE)
    return opening.strip(), dict(zip(rest[::2], rest[1::2], strict=True))


def parameters(thing):
    text = sections(thing)[1].get("Parameters", "")
    found = re.findall(r"^(\w+) : (.*)\n((?: .*\n)*)", text, re.MULTILINE)
    return {name: (kind, " ".join(words.split())) for name, kind, words in found}


def table(entries):
    rows = (f"| `{name}` | {kind} | {words} |" for name, (kind, words) in entries.items())
    return "\n".join(["| Parameter | Type | Meaning |", "|---|---|---|", *rows])


def signature(name, call):
    own = [p for p in inspect.signature(call).parameters.values() if p.name != "self"]
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in own])
    return f"`{name}{bare}`"


def of_call(name, call):
    opening, headed = sections(call)
    entries, common = parameters(call), parameters(Options)
    shared = [key for key in entries if entries[key] == common.get(key)]
    parts = [signature(name, call), opening]
    parts.append(table({key: entry for key, entry in entries.items() if key not in shared}))
    if shared:
        parts.append(f"It also takes these [options](options.md): `{'`, `'.join(shared)}`.")
    kind, *words = headed["Returns"].split("\n")
    parts.append(f"**Returns** `{kind}`. {' '.join(' '.join(words).split())}")
    return [*parts, f"```pycon\n{headed['Examples'].strip()}\n```"]


def of_type(name, kind):
    parts = [inspect.getdoc(kind)]
    if is_dataclass(kind):
        names = "`, `".join(field.name for field in fields(kind))
        parts.append(f"Its fields are `{names}`; see the [reference](../reference.md#results).")
    for key, member in inspect.getmembers(kind):
        function = getattr(member, "fget", member)
        is_ours = str(getattr(function, "__module__", "")).startswith("weighin")
        if key.startswith("_") or not (is_ours and callable(function) and function.__doc__):
            continue
        if "Parameters\n" in inspect.getdoc(function):
            parts += [f"## {key}", *of_call(f"{name}.{key}", function)]
        else:
            head = f"`{key}`" if isinstance(member, property) else signature(key, function)
            parts += [f"## {key}", head, inspect.getdoc(function)]
    return parts


def pages():
    made = {"options.md": ["# Options", "Many calls share these.", table(parameters(Options))]}
    index = []
    for name in wi.__all__:
        thing = getattr(wi, name)
        describe = of_call if "Parameters\n" in inspect.getdoc(thing) else of_type
        made[f"{name.lower()}{'-type' * (describe is of_type)}.md"] = [
            f"# {name}",
            *describe(name, thing),
        ]
        index.append(
            f"| [`{name}`]({next(reversed(made))}) | {inspect.getdoc(thing).splitlines()[0]} |"
        )
    made["README.md"] = ["# API", "\n".join(["| Name | Summary |", "|---|---|", *index])]
    return {name: "\n\n".join([NOTICE, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, "utf-8")
