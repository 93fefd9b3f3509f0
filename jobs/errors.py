WHOLE_SPEC = "spec"


class Invalid(Exception):
    """A refused request, with messages by field. Nested fields are dotted: `resources.gpus`."""

    def __init__(self, messages: dict[str, list[str]]) -> None:
        super().__init__(
            "\n".join(f"{field}: {text}" for field, texts in messages.items() for text in texts)
        )
        self.messages = messages

    @classmethod
    def of(cls, field: str, message: str) -> "Invalid":
        return cls({field: [message]})


class Conflict(Exception):
    """The request is sound, but not as things stand now. The message says what to do."""
