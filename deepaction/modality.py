"""How users spell a modality."""


def modality_code(name: str) -> str:
    """As DICOM has it: "mri" is MR."""
    return name.strip().upper().replace("MRI", "MR")
