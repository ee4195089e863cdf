"""Decodes values that are serialized as one array whose containers hold indices: devalue and turbo-stream."""

from typing import Any

_MAX_WRAPPER_DEPTH = 10


def is_flat_array(value: Any) -> bool:
    """Return whether `value` starts as the payloads of Nuxt 3, SvelteKit and React Router do."""
    if not isinstance(value, list) or len(value) < 3:
        return False
    root = value[0]
    if isinstance(root, dict):
        return (
            bool(root)
            and all(type(index) is int and index < len(value) for index in root.values())
            and min(map(abs, root.values())) <= 2
        )
    return isinstance(root, list) and len(root) == 2 and isinstance(root[0], str) and root[1] == 1


def decode_flat_array(slots: list[Any]) -> Any:
    """Return the value in slot 0. It may share containers and have cycles."""
    values = [_allocate(slot) for slot in slots]

    def look_up(index: Any) -> Any:
        for _ in range(_MAX_WRAPPER_DEPTH):
            if type(index) is not int or not 0 <= index < len(slots):
                return None
            slot = slots[index]
            if not _is_wrapper(slot):
                return values[index]
            index = slot[1]
            if isinstance(index, str):  # a date or a big integer
                return index
        return None

    for slot, value in zip(slots, values, strict=True):
        if isinstance(slot, dict):
            for key, index in slot.items():
                is_key_index = key[:1] == "_" and key[1:].isdecimal() and len(key) < 10
                name = look_up(int(key[1:])) if is_key_index else key
                if isinstance(name, str):
                    value[name] = look_up(index)
        elif isinstance(value, dict):
            for key, index in zip(slot[1::2], slot[2::2], strict=False):
                name = key if isinstance(key, str) else look_up(key)
                if isinstance(name, str | int):
                    value[str(name)] = look_up(index)
        elif isinstance(value, list):
            value.extend(look_up(index) for index in slot if not isinstance(index, str))
    return look_up(0)


def _allocate(slot: Any) -> Any:
    if isinstance(slot, list):
        return {} if slot and slot[0] in ("Map", "null") else []
    return {} if isinstance(slot, dict) else slot


def _is_wrapper(slot: Any) -> bool:
    """Return whether `slot` is a tagged value such as ["Reactive", 5]."""
    return isinstance(slot, list) and len(slot) == 2 and isinstance(slot[0], str) and slot[0] != "Set"
