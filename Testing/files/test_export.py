from dataclasses import replace
from types import SimpleNamespace

import nrrd
import numpy as np
import pydicom
import pytest
import vtk
from batch.generated import PATIENT, small_scan, write_series
from files.test_dicom import change, groups
from geometry.shapes import ellipsoid
from vtk.util.numpy_support import vtk_to_numpy

from deepaction import InputError, Volume
from deepaction.cli import main
from deepaction.files.export import export_ending, write_mesh, write_segmentation
from deepaction.files.images import read_volume
from deepaction.geometry.transform import affine

STRAIGHT = affine(np.diag([-0.9, -0.7, 2.5]), (10, 20, 30))
TILTED = affine([[-0.9, 0, 0], [0, -0.7, 0.8], [0, 0, 2.5]], (10, 20, 30))
CORONAL = affine([[-0.9, 0, 0], [0, 0, -2.5], [0, -0.7, 0]], (10, 20, 30))
LABELS = np.zeros((7, 9, 11), np.uint8)
LABELS[1:4, 2:5, 1:8], LABELS[3:7, 6:8, 8:10], LABELS[0, 0, :3] = 1, 4, 5
NAMES = ["Liver (partial, check this)", "Left kidney", "Gall bladder (partial)"]


def result_on(scan):
    """Labels with a gap, and one organ from a user's own model."""
    organs = {"liver": (1, ("partial", "check this")), "left_kidney": (4, ()), "gall_bladder": (5, ("partial",))}
    return SimpleNamespace(
        scan=scan,
        labelmap=Volume(LABELS, scan.ijk_to_ras).to_image(),
        organs={
            name: SimpleNamespace(label=n, flags=flags, model_name="own", corrected=False)
            for name, (n, flags) in organs.items()
        },
    )


def frames_by_source(seg, paths):
    """Segment numbers on each source slice, by plain pydicom."""
    sources = [pydicom.dcmread(path) for path in paths]
    numbers = np.zeros((len(paths), seg.Rows, seg.Columns), int)
    for frame, about in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        uid = about.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        k = [source.SOPInstanceUID for source in sources].index(uid)
        assert about.PlanePositionSequence[0].ImagePositionPatient == sources[k].ImagePositionPatient
        numbers[k][frame > 0] = about.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    return numbers


@pytest.mark.parametrize("ijk_to_ras", [STRAIGHT, TILTED, CORONAL], ids=["straight", "tilted", "coronal"])
def test_a_dicom_seg_lies_on_the_slices_that_it_refers_to(tmp_path, ijk_to_ras):
    paths = write_series(tmp_path / "series", Volume(LABELS, ijk_to_ras))
    write_segmentation(result_on(read_volume(tmp_path / "series")), tmp_path / "organs.DCM")
    seg, source = pydicom.dcmread(tmp_path / "organs.DCM"), pydicom.dcmread(paths[0])

    assert np.array_equal(frames_by_source(seg, paths), np.array([0, 1, 0, 0, 2, 3])[LABELS])
    shared = seg.SharedFunctionalGroupsSequence[0]
    assert shared.PlaneOrientationSequence[0].ImageOrientationPatient == source.ImageOrientationPatient
    assert shared.PixelMeasuresSequence[0].PixelSpacing == source.PixelSpacing
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID != seg.SeriesInstanceUID
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (source.StudyInstanceUID, source.FrameOfReferenceUID)
    assert (seg.Modality, seg.PatientName, seg.PatientID) == ("SEG", *PATIENT.values())
    assert [segment.SegmentLabel for segment in seg.SegmentSequence] == NAMES
    kidney = seg.SegmentSequence[1].SegmentedPropertyTypeCodeSequence[0]
    assert (kidney.CodeValue, kidney.SegmentedPropertyTypeModifierCodeSequence[0].CodeValue) == ("64033007", "7771000")


def test_a_dicom_seg_of_uneven_slices_goes_back_onto_them(tmp_path):
    scan, kept = Volume(LABELS, STRAIGHT), [0, 1, 2, 4, 6]
    paths = write_series(tmp_path, scan, kept)
    write_segmentation(result_on(replace(scan, source_files=tuple(paths))), tmp_path / "organs.dcm")
    assert np.array_equal(frames_by_source(pydicom.dcmread(tmp_path / "organs.dcm"), paths) > 0, LABELS[kept] > 0)


def test_a_dicom_seg_needs_a_series_to_refer_to(tmp_path):
    with pytest.raises(InputError, match="the scan is not DICOM"):
        write_segmentation(result_on(Volume(LABELS, STRAIGHT)), tmp_path / "organs.dcm")
    write_series(tmp_path / "series", Volume(LABELS, STRAIGHT), StudyInstanceUID="")
    with pytest.raises(InputError, match="lack StudyInstanceUID"):
        write_segmentation(result_on(read_volume(tmp_path / "series")), tmp_path / "organs.dcm")
    assert not (tmp_path / "organs.dcm").exists()


def test_the_command_replaces_its_own_seg_among_the_slices_but_no_one_elses(tmp_path, capsys):
    write_series(tmp_path, small_scan())
    seg, uids = tmp_path / "liver.dcm", set()
    command = ["segment", str(tmp_path), "-o", str(seg)]
    for _ in range(2):
        assert main(command) == 0
        uids.add((header := pydicom.dcmread(seg)).SOPInstanceUID)
    assert len(uids) == 2

    header.Manufacturer = "Another"
    header.save_as(seg)
    assert main(command) == 2 and "also an input" in capsys.readouterr().err


def test_a_seg_nrrd_is_a_labelmap_with_named_segments(tmp_path):
    result = result_on(Volume(LABELS, TILTED))
    write_segmentation(result, tmp_path / "organs.seg.nrrd")
    labels, header = nrrd.read(str(tmp_path / "organs.seg.nrrd"), index_order="C")
    assert np.array_equal(labels, LABELS)
    assert header["space"] == "left-posterior-superior"
    assert affine(header["space directions"].T, header["space origin"]) == pytest.approx(
        TILTED * [[-1], [-1], [1], [1]]
    )
    assert [header[f"Segment{n}_Name"] for n in range(3)] == NAMES
    assert [header[f"Segment{n}_LabelValue"] for n in range(3)] == ["1", "4", "5"]
    assert not result.labelmap.GetMetaDataKeys()


def test_slicer_reads_a_seg_nrrd_with_names_colours_and_codes(tmp_path):
    pytest.importorskip("slicer_core")
    import slicer
    from vtkmodules.util.numpy_support import vtk_to_numpy

    write_segmentation(result_on(Volume(LABELS, CORONAL)), tmp_path / "organs.seg.nrrd")
    scene = slicer.vtkMRMLScene()
    node, storage = (scene.AddNewNodeByClass(f"vtkMRMLSegmentation{kind}Node") for kind in ("", "Storage"))
    storage.SetFileName(str(tmp_path / "organs.seg.nrrd"))
    assert storage.ReadData(node)

    segments = [node.GetSegmentation().GetNthSegment(n) for n in range(3)]
    assert [(one.GetName(), one.GetLabelValue()) for one in segments] == list(zip(NAMES, (1, 4, 5), strict=True))
    assert np.multiply(segments[0].GetColor(), 255) == pytest.approx((221, 130, 101), abs=0.01)
    assert segments[1].GetTerminology().split("~")[2:4] == ["SCT^64033007^Kidney", "SCT^7771000^Left"]
    image, reference = segments[0].GetRepresentation("Binary labelmap"), slicer.vtkOrientedImageData()
    assert np.array_equal(vtk_to_numpy(image.GetPointData().GetScalars()).reshape(LABELS.shape), LABELS)
    assert image.GetOrigin() == pytest.approx(CORONAL[:3, 3])
    geometry = node.GetSegmentation().GetConversionParameter("Reference image geometry")
    assert slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, reference, False)
    assert slicer.vtkOrientedImageDataResample.DoGeometriesMatch(image, reference)


def test_the_ending_chooses_the_format(tmp_path):
    assert [export_ending(name) for name in ("a.SEG.nrrd", "a.nrrd", "a.dcm")] == [".seg.nrrd", ".nrrd", ".dcm"]
    with pytest.raises(InputError, match=r"\.seg\.nrrd or \.dcm"):
        export_ending("a.png")
    write_segmentation(result_on(Volume(LABELS, STRAIGHT)), tmp_path / "plain.nrrd")
    labels, header = nrrd.read(str(tmp_path / "plain.nrrd"), index_order="C")
    assert np.array_equal(labels, LABELS) and "Segment0_Name" not in header


def seg_of(folder, paths):
    write_segmentation(result_on(read_volume(folder)), folder / "organs.dcm")
    seg = pydicom.dcmread(folder / "organs.dcm")
    assert np.array_equal(frames_by_source(seg, paths) > 0, LABELS > 0)
    return seg


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *[("PatientSex", sex) for sex in ("U", "male")],
        *[("PatientBirthDate", date) for date in ("00000000", "19700230", "1970-01-02", "ANON")],
        *[("StudyTime", time) for time in ("12:00:00", "250000")],
        ("StudyDate", "2020"),
        ("StudyDate", "20200101-20200102"),
        ("PatientAge", "54"),
        ("StudyDate", "20200101\\20200102"),
        ("ReferringPhysicianName", "One\\Another"),
        ("StudyDescription", "long" * 20),
        ("StudyID", "longer than sixteen letters"),
        ("AccessionNumber", "longer than sixteen letters"),
    ],
)
def test_a_dicom_seg_leaves_empty_what_is_invalid_in_its_source(tmp_path, keyword, value):
    seg = seg_of(
        tmp_path, write_series(tmp_path, Volume(LABELS, STRAIGHT), PatientComments="Bäuch", **{keyword: value})
    )
    assert seg[keyword].is_empty
    assert (seg.PatientName, seg.PatientID, seg.PatientComments) == (*PATIENT.values(), "Bäuch")


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("ImageOrientationPatient", lambda k: [1, 0, 0, 0, 1, 1e-5 * (k % 2)]),
        ("ImageOrientationPatient", lambda k: [1, 0, 0, 0, 0.9995, 0]),
        ("PixelSpacing", lambda k: [0.7, round(0.9 + 1e-5 * k, 5)]),
        ("SliceThickness", lambda k: [2.5, 5, None][k % 3]),
        ("SpacingBetweenSlices", lambda k: -2.5),
        ("FrameOfReferenceUID", lambda k: "1.2.3" if k % 2 else ""),
        ("FrameOfReferenceUID", lambda k: f"1.2.{k}"),
    ],
)
def test_a_dicom_seg_is_written_for_headers_that_differ_from_slice_to_slice(tmp_path, keyword, value):
    paths = write_series(tmp_path, Volume(LABELS, STRAIGHT))
    for k, path in enumerate(paths):
        change(path, **{keyword: value(k)})
    seg_of(tmp_path, paths)


@pytest.mark.parametrize(("character_set", "name"), [("ISO_IR 144", "Иванов^Пётр"), ("ISO_IR 192", "山田^太郎")])
def test_a_dicom_seg_keeps_the_letters_of_a_name(tmp_path, character_set, name):
    paths = write_series(tmp_path, Volume(LABELS, STRAIGHT), SpecificCharacterSet=character_set, PatientName=name)
    assert seg_of(tmp_path, paths).PatientName == name


def test_a_private_class_of_image_gets_one_line(tmp_path):
    write_series(tmp_path, Volume(LABELS, STRAIGHT), SOPClassUID="1.2.3.4.5.6")
    with pytest.raises(InputError, match=r"do not allow a SEG \(.*1\.2\.3\.4\.5\.6.*\)\. Use \.seg\.nrrd"):
        write_segmentation(result_on(read_volume(tmp_path)), tmp_path / "organs.dcm")


@pytest.mark.parametrize("offset", [0, 0.5])
@pytest.mark.parametrize("phase", [1, 2])
def test_a_dicom_seg_of_one_phase_refers_to_that_phases_frames_alone(tmp_path, phase, offset):
    frames = [(k, n) for k in range(len(LABELS))[::-1] for n in (1, 2)]
    header = pydicom.Dataset()
    header.update({"SOPClassUID": pydicom.uid.EnhancedCTImageStorage, "Modality": "CT", **PATIENT})
    header.update({"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.2.3", "FrameOfReferenceUID": "1.2.4"})
    measures = {"PixelSpacing": [0.7, 0.9], "SliceThickness": 2.5}
    header.SharedFunctionalGroupsSequence = [
        groups(PlaneOrientation={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}, PixelMeasures=measures)
    ]
    header.PerFrameFunctionalGroupsSequence = [
        groups(
            PlanePosition={"ImagePositionPatient": [10, 20, 2.5 * (k + n * offset)]},
            FrameContent={"TemporalPositionIndex": n},
        )
        for k, n in frames
    ]
    header.set_pixel_data(np.array([LABELS[k] + n for k, n in frames], np.uint16), "MONOCHROME2", 16)
    header.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    write_segmentation(result_on(read_volume(tmp_path, phase)), tmp_path / "organs.dcm")

    seg, drawn = pydicom.dcmread(tmp_path / "organs.dcm"), np.zeros(LABELS.shape, bool)
    for pixels, about in zip(seg.pixel_array, seg.PerFrameFunctionalGroupsSequence, strict=True):
        k, n = frames[about.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber - 1]
        assert n == phase and about.PlanePositionSequence[0].ImagePositionPatient[2] == 2.5 * (k + n * offset)
        drawn[k] |= pixels > 0
    assert np.array_equal(drawn, LABELS > 0)


@pytest.mark.parametrize("ending", [".stl", ".ply", ".vtp"])
def test_slicer_puts_a_written_mesh_where_it_was(tmp_path, ending):
    import slicer

    mesh, path = ellipsoid((10, 20, 30), (40, -50, 60)), tmp_path / f"liver{ending}"
    write_mesh(mesh, path)
    storage, node = slicer.vtkMRMLModelStorageNode(), slicer.vtkMRMLModelNode()
    storage.SetCoordinateSystem(storage.CoordinateSystemRAS)  # so that only the file can say LPS
    storage.SetFileName(str(path))
    assert storage.ReadData(node)
    points, mass = vtk_to_numpy(node.GetPolyData().GetPoints().GetData()), vtk.vtkMassProperties()
    mass.SetInputData(node.GetPolyData())
    assert mass.GetVolume() / 1000 == pytest.approx(mesh.volume_ml, rel=1e-4)
    assert points.mean(axis=0) == pytest.approx((40, -50, 60), abs=1e-3)
    if ending != ".stl":  # which has no vertex numbers
        assert points == pytest.approx(mesh.vertices, abs=1e-4)
