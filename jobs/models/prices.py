from django.core.validators import MinValueValidator
from django.db import models


class Price(models.Model):
    """What an hour of one GPU model costs, in the currency of `Books`."""

    model = models.CharField(max_length=200, unique=True)
    per_hour = models.DecimalField(
        max_digits=12, decimal_places=4, validators=[MinValueValidator(0)]
    )

    class Meta:
        ordering = ["model"]

    def __str__(self) -> str:
        return self.model
