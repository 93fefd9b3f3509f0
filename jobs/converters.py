from uuid import UUID

from django.urls import register_converter


class HexId:
    """An upload's id, spelt as in its upload:// address."""

    regex = "[0-9a-f]{32}"

    def to_python(self, value: str) -> UUID:
        return UUID(value)

    def to_url(self, value: UUID) -> str:
        return value.hex


register_converter(HexId, "hex")
