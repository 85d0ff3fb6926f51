"""The classes that declare an option, and that parse the arguments of one call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from resamp.core.errors import ResampError

T = TypeVar("T")


class ValueType(NamedTuple, Generic[T]):
    """The type of an option's value: how it is parsed, and how the command line presents it."""

    # Takes the option's name and what was given, as a flag's text or as a Python value.
    parse: Callable[[str, Any], T]
    # The placeholder for the value in ``--help``.
    metavar: str = ""
    # The words that a shell may complete.
    choices: Sequence[str] = ()
    # How a command takes it: "text", "count", "path", "paths", "switch" or "on/off".
    form: str = "text"


class Option(Generic[T]):
    """The declaration of one keyword, which is also a flag.

    Read as an attribute of an ``Options`` instance, it gives the parsed value instead.
    """

    name: str

    def __init__(
        self,
        type: ValueType[T],
        section: str,
        help: str,
        default: object = None,
        flags: str = "",
    ) -> None:
        """Declare an option, under the heading ``section`` in ``--help``.

        ``flags`` are its spellings, such as "-f --force". They are needed only where they are not
        just the name with two hyphens before it.
        """
        self.type, self.section, self.help = type, section, help
        self.default, self.flags = default, flags.split()

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: Options, owner: type) -> T | None:
        """Return None: the option was not given, or else the instance's value would hide this."""
        return None

    @property
    def names_files(self) -> bool:
        return self.type.form in ("path", "paths")

    def with_help(self, section: str, help: str) -> Option[T]:
        """Return the same option with the section and the help that another command gives it."""
        return Option(self.type, section, help, self.default, " ".join(self.flags))


class Options:
    """The parsed arguments of one call. A subclass declares its options as class attributes.

    An option that was left at its default reads as None. ``given`` holds all the others.
    """

    # Every option of the class and of its bases, by name.
    declared: ClassVar[dict[str, Option[Any]]] = {}

    def __init_subclass__(cls) -> None:
        own = {name: each for name, each in cls.__dict__.items() if isinstance(each, Option)}
        cls.declared = cls.declared | own

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.given: dict[str, Any] = {}
        for name, value in arguments.items():
            if (option := self.declared.get(name)) is None:
                raise ResampError(f"there is no {name!r} here: use {', '.join(self.declared)}")
            if value is not None and value is not option.default:
                parsed = option.type.parse(name, value)
                if parsed is not option.default:
                    self.given[name] = parsed
                    setattr(self, name, parsed)

    def __hash__(self) -> int:
        return hash(tuple(self.given.items()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.given == self.given
