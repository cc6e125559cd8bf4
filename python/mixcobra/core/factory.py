"""Registries that turn names into components."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple


class RegistryError(KeyError, ValueError):
    """A name is unknown to a factory, or already taken."""

    __str__ = ValueError.__str__  # KeyError would print the message in quotes


class _Entry(NamedTuple):
    component: type
    categories: frozenset[str]
    metadata: dict[str, Any]


def _key(name: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"a registry name must be a non-empty string, got {name!r}")
    return name.strip().lower()


class BaseFactory[T]:
    """A registry of classes. Names ignore case and outer spaces."""

    _entries: ClassVar[dict[str, _Entry]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._entries = {}

    @classmethod
    def register[Registered: type](
        cls, *names: str, categories: Iterable[str] | str | None = None, **metadata: Any
    ) -> Callable[[Registered], Registered]:
        """A class decorator. A class of the same name and module may replace its older self."""
        keys = [_key(name) for name in names]
        listed = [categories] if isinstance(categories, str) else categories or ()

        def decorate(component: Registered) -> Registered:
            own_keys = keys or [_key(component.__name__)]
            for key in own_keys:
                holder = cls._entries[key].component if key in cls._entries else component
                if repr(holder) != repr(component):
                    raise RegistryError(
                        f"{key!r} is already registered in {cls.__name__} as {holder.__name__}: "
                        "unregister it first"
                    )
            entry = _Entry(component, frozenset(map(_key, listed)), metadata)
            cls._entries.update(dict.fromkeys(own_keys, entry))
            return component

        return decorate

    @classmethod
    def create(cls, name: str, /, *args: Any, **kwargs: Any) -> T:
        """A new instance of the class registered under `name`."""
        return cls.get_class(name)(*args, **kwargs)

    @classmethod
    def get_class(cls, name: str) -> type[T]:
        return cls._entry(name).component

    @classmethod
    def contains(cls, name: str) -> bool:
        return _key(name) in cls._registry(_key(name))

    @classmethod
    def available(cls) -> list[str]:
        return sorted(cls._registry())

    @classmethod
    def available_by_category(cls, category: str) -> list[str]:
        return [name for name in cls.available() if cls.supports(name, category)]

    @classmethod
    def available_categories(cls) -> set[str]:
        return {category for entry in cls._registry().values() for category in entry.categories}

    @classmethod
    def find_by_class(cls, target_cls: type) -> list[str]:
        return [name for name in cls.available() if cls.get_class(name) is target_cls]

    @classmethod
    def supports(cls, name: str, category: str) -> bool:
        return cls.contains(name) and _key(category) in cls._entry(name).categories

    @classmethod
    def info(cls, name: str) -> dict[str, Any]:
        component, categories, metadata = cls._entry(name)
        return {
            "name": _key(name),
            "class": component.__name__,
            "module": component.__module__,
            "categories": sorted(categories),
            "metadata": dict(metadata),
        }

    @classmethod
    def unregister(cls, name: str) -> None:
        cls._entry(name)
        del cls._entries[_key(name)]

    @classmethod
    def _registry(cls, wanted: str | None = None) -> dict[str, _Entry]:
        """All entries; or, for a factory that fills lazily, enough of them to settle `wanted`."""
        return cls._entries

    @classmethod
    def _entry(cls, name: str) -> _Entry:
        key = _key(name)
        if key not in cls._registry(key):
            known = ", ".join(cls.available())
            raise RegistryError(f"{name!r} is not registered in {cls.__name__}. Available: {known}")
        return cls._entries[key]
