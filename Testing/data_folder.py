"""Where the real scans are. They are not part of the repository: CONTRIBUTING.md gives the folder's layout."""

import os
from pathlib import Path

OWN_DATA = os.environ.get("DEEPACTION_DATA")
DATA = Path(OWN_DATA).expanduser().absolute() if OWN_DATA else Path(__file__).parents[2] / "shared" / "data"
