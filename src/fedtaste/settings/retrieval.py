"""Training settings of the image-text methods."""

from pydantic import Field

from fedtaste.settings.group import Group


class RetrievalSettings(Group):
    """Image-text training"""

    backbone: str = Field(
        "ViT-B-32-quickgelu/openai", description="open_clip's architecture/weights."
    )
