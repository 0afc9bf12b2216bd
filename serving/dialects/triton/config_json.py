"""A model's config as the JSON that clients and Python models read."""

from typing import Any


def config_to_dict(config: Any) -> dict[str, Any]:
    """Unlike protobuf's own JSON, it gives 64-bit integers as numbers. Defaults are spelled out."""
    return {
        field.name: _field_value(field, getattr(config, field.name))
        for field in config.DESCRIPTOR.fields
        if not field.has_presence or config.HasField(field.name)
    }


def _field_value(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {str(key): _single_value(entry, value[key]) for key in sorted(value)}
    if field.is_repeated:
        return [_single_value(field, each) for each in value]
    return _single_value(field, value)


def _single_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return config_to_dict(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value
