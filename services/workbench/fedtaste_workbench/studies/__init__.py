"""Studies: grids of simulations. Each module of them lists its own in ``STUDIES``."""

from fedtaste.errors import FedTasteError
from fedtaste_workbench.studies import graphs, image_text
from fedtaste_workbench.studies.grid import Study

STUDIES: dict[str, Study] = {study.name: study for study in (*image_text.STUDIES, *graphs.STUDIES)}


def find_study(name: str) -> Study:
    if name not in STUDIES:
        raise FedTasteError(f"There is no study {name!r}. Choose one of: {', '.join(STUDIES)}.")
    return STUDIES[name]
