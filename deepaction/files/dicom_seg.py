"""DICOM SEG, which an archive files with the series that it was made from."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.datadict import dictionary_VM
from pydicom.errors import InvalidDicomError
from pydicom.uid import generate_uid
from pydicom.valuerep import DA, STR_VR, TM, validate_value

from deepaction import __version__
from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file
from deepaction.files.segments import CATEGORY, ExportedResult, NoDicomSeg, Segment, segments_of
from deepaction.geometry.transform import LPS_TO_RAS, transform_points
from deepaction.geometry.volume import Volume

# These must be there and may be empty, but anonymisers often remove them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"
)  # fmt: skip
_REFERRED_TO = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_COPIED_GROUPS = (0x08, 0x10, 0x12, 0x32, 0x38)  # with StudyID, these hold the patient's and the study's attributes
# Slices were read as one grid if these differ by rounding. highdicom demands that they are equal.
_SAME_IN_ALL = ("ImageOrientationPatient", "PixelSpacing", "SliceThickness", "SpacingBetweenSlices")
_SERIES_NUMBER = 300  # well after the scanner's own
_MAX_LABEL_LENGTH = 64
_MAKER = "DeepAction"


def write_dicom_seg(result: ExportedResult, path: PathLike) -> None:
    """Write one binary frame for each organ and source slice. Patient and study are copied from the source.

    Raises NoDicomSeg if the source's headers allow no SEG, and InputError if its files are gone.
    """
    segments = segments_of(result)
    numbers = np.zeros(256, np.uint8)  # DICOM counts segments from 1 without gaps
    numbers[[segment.organ.label for segment in segments]] = range(1, len(segments) + 1)
    with warnings.catch_warnings(action="ignore"):  # pydicom objects to much that scanners write
        try:
            sources = _headers(result.scan.source_files, result.scan.spacing[2])
            frame_numbers = _keep_own_frames(sources[0], result.scan)
            dataset = hd.seg.Segmentation(
                source_images=sources,
                pixel_array=np.stack([numbers[plane] for one in sources for plane in _planes(result.labelmap, one)]),
                segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
                segment_descriptions=[_description(number, one) for number, one in enumerate(segments, 1)],
                series_instance_uid=hd.UID(),
                series_number=_SERIES_NUMBER,
                series_description="DeepAction segmentation, research use only",
                sop_instance_uid=hd.UID(),
                instance_number=1,
                manufacturer=_MAKER,
                manufacturer_model_name=_MAKER,
                software_versions=__version__,
                device_serial_number="0",
                content_label="DEEPACTION",
            )
            if frame_numbers:
                _renumber_references(dataset, frame_numbers)
        except (OSError, InvalidDicomError) as error:
            raise InputError(f"Cannot write {path}: the DICOM files of the scan can no longer be read.") from error
        except MemoryError:
            raise
        except Exception as error:  # highdicom has no single exception type for headers that it cannot use
            cause = " ".join(str(error).split()).strip("'.")
            raise NoDicomSeg(
                f"Cannot write {path}: the scan's DICOM headers do not allow a SEG ({cause}). Use .seg.nrrd."
            ) from error
        dataset.SpecificCharacterSet = "ISO_IR 192"  # highdicom 0.27 has no argument for it
        with whole_file(path) as scratch:
            dataset.save_as(scratch, enforce_file_format=True)


def read_dicom_seg(path: PathLike, scan: Volume) -> Volume:
    """The segment numbers of a SEG that `write_dicom_seg` wrote for this scan, on its grid.

    Raises InputError if the file is damaged, or lies outside the scan.
    """
    numbers, to_ijk = np.zeros(scan.array.shape, np.uint8), scan.ras_to_ijk @ LPS_TO_RAS
    try:
        with warnings.catch_warnings(action="ignore"):
            seg = pydicom.dcmread(path)
            for pixels, groups, pixel_to_lps in zip(
                seg.pixel_array.reshape(-1, seg.Rows, seg.Columns),
                seg.PerFrameFunctionalGroupsSequence,
                _frames_to_lps(seg),
                strict=True,
            ):
                places = np.pad(np.argwhere(pixels)[:, ::-1], ((0, 0), (0, 1)))
                i, j, k = np.rint(transform_points(to_ijk @ pixel_to_lps, places)).astype(int).T
                numbers[k, j, i] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            sources = _headers(scan.source_files, scan.spacing[2])
            _keep_own_frames(sources[0], scan)
            heights = np.array([(to_ijk @ frame)[2, 3] for source in sources for frame in _frames_to_lps(source)])
    except MemoryError:
        raise
    except Exception as error:  # pydicom has no single exception type for a damaged file
        raise InputError(f"Cannot read {path}: the file is damaged, or was made for another scan.") from error
    # Uneven slices were resampled in reading, so some of the scan's have no frame of their own.
    nearest = np.abs(heights - np.arange(len(numbers))[:, None]).argmin(axis=1)
    return Volume(numbers[np.rint(heights[nearest]).astype(int)], scan.ijk_to_ras)


def is_own_seg(path: PathLike) -> bool:
    """Whether `write_dicom_seg` wrote this file."""
    with (
        suppress(Exception),
        warnings.catch_warnings(action="ignore"),
    ):  # pydicom has no single exception type for a damaged file
        header = pydicom.dcmread(path, stop_before_pixels=True)
        return (header.Modality, header.Manufacturer) == ("SEG", _MAKER)
    return False


def _headers(paths: Sequence[Path], slice_gap: float) -> Sequence[pydicom.Dataset]:
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in dict.fromkeys(paths)]
    first = headers[0]
    _clear_invalid(first)  # highdicom copies patient and study from the first alone
    if first.get("PatientSex") not in ("M", "F", "O"):
        first.PatientSex = None
    for keyword in _MAY_BE_EMPTY:
        first.setdefault(keyword, None)
    if not first.get("SliceThickness"):
        first.SliceThickness = f"{slice_gap:.6g}"
    frame = next(filter(None, (header.get("FrameOfReferenceUID") for header in headers)), None)
    for header in headers:
        if missing := [keyword for keyword in _REFERRED_TO if not header.get(keyword)]:
            raise ValueError(f"they lack {' and '.join(missing)}")
        header.FrameOfReferenceUID = frame or generate_uid(entropy_srcs=[header.SeriesInstanceUID])
        for keyword in _SAME_IN_ALL:
            if keyword in first:
                header.add(first[keyword])
    return headers


def _keep_own_frames(header: pydicom.Dataset, scan: Volume) -> list[int]:
    """Drop the frames of a multi-frame file's other volumes. Returns the numbers that the rest have in the file."""
    if not scan.source_frames or "PerFrameFunctionalGroupsSequence" not in header:
        return []
    own = sorted(frame for path, frame in scan.source_frames if path == scan.source_files[0] and frame is not None)
    header.PerFrameFunctionalGroupsSequence = [header.PerFrameFunctionalGroupsSequence[frame] for frame in own]
    header.NumberOfFrames = len(own)
    return [frame + 1 for frame in own]


def _renumber_references(seg: pydicom.Dataset, frame_numbers: list[int]) -> None:
    """highdicom may use one element in several places, so all are read before any is changed."""
    references = [(one, one.value) for one in seg.iterall() if one.keyword == "ReferencedFrameNumber"]
    for element, numbers in references:
        element.value = [frame_numbers[n - 1] for n in np.atleast_1d(numbers)]


def _clear_invalid(header: pydicom.Dataset) -> None:
    """Decode the text, as the SEG is in UTF-8, and empty the values that scanners and anonymisers got wrong."""
    header.decode()
    header.pop("SpecificCharacterSet", None)
    for element in header.iterall():
        values = element.value if element.VM > 1 else [element.value] * element.VM
        is_copied = element.tag.group in _COPIED_GROUPS or element.keyword == "StudyID"
        is_too_many = element.VM > 1 and element.keyword and dictionary_VM(element.tag) == "1"  # a stray backslash
        if is_copied and (is_too_many or not all(_is_valid(element.VR, one) for one in values)):
            element.clear()


def _is_valid(vr: str, value: object) -> bool:
    if vr == "UI" or vr not in STR_VR:  # a reference must stay, even a malformed one
        return True
    try:
        validate_value(vr, str(value), pydicom.config.RAISE)
        {"DA": DA, "TM": TM}.get(vr, str)(str(value))  # the pattern alone allows 30 February
    except ValueError:
        return False
    return True


def _frames_to_lps(image: pydicom.Dataset) -> list[np.ndarray]:
    """For each frame, the 4 x 4 matrix from a pixel's column and row to LPS."""
    frames = range(1, image.NumberOfFrames + 1) if "PerFrameFunctionalGroupsSequence" in image else [None]
    return [hd.spatial.PixelToReferenceTransformer.for_image(image, frame_number=frame).affine for frame in frames]


def _planes(labelmap: sitk.Image, source: pydicom.Dataset) -> list[np.ndarray]:
    """The labels at the pixels of each frame. Uneven slices were resampled in reading, so the grids may differ."""
    planes = []
    for pixel_to_lps in _frames_to_lps(source):
        plane = sitk.Resample(
            labelmap,
            (source.Columns, source.Rows, 1),
            sitk.AffineTransform(pixel_to_lps[:3, :3].ravel().tolist(), pixel_to_lps[:3, 3].tolist()),
            sitk.sitkNearestNeighbor,
            outputDirection=np.eye(3).ravel().tolist(),
            useNearestNeighborExtrapolator=True,
        )
        planes.append(sitk.GetArrayFromImage(plane)[0])
    return planes


def _description(number: int, segment: Segment) -> hd.seg.SegmentDescription:
    def snomed(entry: tuple[str, str]) -> hd.sr.CodedConcept:
        return hd.sr.CodedConcept(entry[0], "SCT", entry[1])

    kind = snomed(segment.organ.snomed)
    if segment.organ.side:
        kind.SegmentedPropertyTypeModifierCodeSequence = [snomed(segment.organ.side)]
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=segment.name[-_MAX_LABEL_LENGTH:],  # the flags are at its end
        segmented_property_category=snomed(CATEGORY),
        segmented_property_type=kind,
        algorithm_type="SEMIAUTOMATIC" if segment.corrected else "AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            name=f"DeepAction {segment.model_name}"[:_MAX_LABEL_LENGTH],
            family=hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence"),
            version=__version__,
        ),
        display_color=hd.color.CIELabColor.from_rgb(*segment.organ.colour),
    )
