"""How users spell a modality."""


def modality_code(name: str) -> str:
    """The DICOM code for a modality that a user typed: "ct" gives "CT", and "mri" gives "MR"."""
    return name.strip().upper().replace("MRI", "MR")
