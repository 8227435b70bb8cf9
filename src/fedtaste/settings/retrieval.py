"""Training settings of the image-text methods."""

from pydantic import Field

from fedtaste.settings.group import Group


class RetrievalSettings(Group):
    """Image-text training"""

    backbone: str = Field(
        "ViT-B-32-quickgelu/openai", description="open_clip's architecture/weights."
    )
    prompt_depth: int = Field(6, ge=1, le=64, description="Last layers that have prompts.")
    prompt_length: int = Field(10, ge=1, le=256, description="Prompts in each of those layers.")
    batch_size: int = Field(64, ge=2, le=4096, description="Most samples in a training step.")
    weight_decay: float = Field(0.01, ge=0, le=10, description="AdamW's pull towards plain CLIP.")
    teacher_participation: float | None = Field(
        None, gt=0, le=1, description="Replaces --participation for teachers."
    )
    image_participation: float | None = Field(
        None, gt=0, le=1, description="Replaces --participation for image students."
    )
    text_participation: float | None = Field(
        None, gt=0, le=1, description="Replaces --participation for text students."
    )
    validate_every: int = Field(
        5, ge=1, description="Rounds between validations; fewer if the run would have under five."
    )

    clusters: int = Field(32, ge=2, le=10_000, description="Most groups where there are no labels.")
    affinity_temperature: float = Field(0.5, ge=0.1, le=10, description="The paper's τ_s.")
    neighbours: int = Field(8, ge=1, le=100, description="Blueprint edges kept a group (K_n).")
    stable_share: float = Field(
        0.75, gt=0, le=1, description="Share of edges that pass the variance test; it sets ρ."
    )
    eigenvalues: int = Field(5, ge=1, le=100, description="Length of the spectrum (K).")
    task_temperature: float = Field(0.1, ge=0.01, le=10, description="The paper's τ_t.")
    task_weight: float = Field(1, ge=0, description="Weight of the students' contrastive loss.")
    topology_weight: float = Field(0.5, ge=0, description="Weight of the topology loss (β).")
    warmup_rounds: int = Field(10, ge=1, description="Rounds until β is reached (R_w).")
    spectral_weight: float = Field(0.1, ge=0, description="Weight of the spectral loss (γ).")
    norm_weight: float = Field(1e-5, ge=0, description="Weight of the prompts' norm (η).")
    first_order_weight: float = Field(
        0, ge=0, description="Weight of aligning prototypes directly, the paper's ablation C."
    )

    anchor_weight: float = Field(
        0, ge=0, description="Weight of classifying against the other modality's label means."
    )
    student_step: float = Field(
        0.5, ge=0, le=10, description="fedtaste: the students' step, relative to the teachers'."
    )
    validate_students: bool = Field(
        True, description="fedtaste: keep the students' steps only if they validate better."
    )
    average_rounds: bool = Field(
        False, description="Deliver a running average of the rounds' prompts, not the last."
    )
    keep_best: bool = Field(
        True, description="Deliver the round that validates best, or plain CLIP if none beats it."
    )
    calibration: float = Field(
        0, ge=0, le=1, description="Strength of the hubness calibration; 0 turns it off."
    )
    agreement_weight: float = Field(
        0, ge=0, le=1, description="Bonus to the score of items likely to share a label."
    )
    bank_size: int = Field(
        3072, ge=16, le=16_384, description="Most means of each modality in the calibration."
    )

    proximal_weight: float = Field(0.01, ge=0, description="fedprox: μ.")
    public_pairs: int = Field(
        0, ge=0, le=10_000, description="creamfl: most pairs of --public-data that are used."
    )
