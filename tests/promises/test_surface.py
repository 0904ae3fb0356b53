"""A program written against a release keeps working in every later one."""

from pathlib import Path

from credal_jax.cli import flags
from credal_jax.cli.main import COMMANDS
from experiments.tables.surface import MODULES, entries

PINNED = Path(__file__).with_name("surface.txt")


def surface():
    for module in MODULES:
        for entry in entries(module):
            name = f"{module}.{entry.name}"
            yield name + entry.call
            yield from (f"{name}.{field}" for field in entry.fields)
            yield from (f"{name}.{member.name}{member.call}" for member in entry.members)
    for name, command in COMMANDS.items():
        yield f"credal-jax {name} {command.usage}".strip()
        for flag in command.flags:
            yield f"credal-jax {name} --{flag}: {flags.describe(flag)[0].__name__}"


def test_the_public_names_signatures_and_flags_are_the_pinned_ones():
    pinned, found = set(PINNED.read_text("utf-8").splitlines()), set(surface())
    assert not pinned - found, "A released line may only gain arguments that have defaults."
    assert not found - pinned, (
        f"These would be promised for good. If so, add them to {PINNED.name}."
    )


def test_all_that_is_public_has_a_docstring():
    bare = [
        f"{module}.{entry.name}: {part.name}"
        for module in MODULES
        for entry in entries(module)
        for part in (entry, *entry.members)
        if not part.doc and (part.call or not part.fields)
    ]
    assert bare == []
