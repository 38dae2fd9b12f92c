"""Writing meshes as STL, PLY or VTP. They are in LPS, and say so in the way that Slicer reads."""

import os
from pathlib import Path

from deepaction.errors import InputError
from deepaction.files.output import PathLike, whole_file
from deepaction.geometry.mesh import Mesh
from deepaction.geometry.transform import LPS_TO_RAS

_ENDINGS = (".stl", ".ply", ".vtp")


def mesh_ending(path: PathLike) -> str:
    ending = Path(path).suffix.lower()
    if ending not in _ENDINGS:
        raise InputError(f"Cannot write {path}: a mesh's name must end in one of {', '.join(_ENDINGS)}.")
    return ending


def write_mesh(mesh: Mesh, path: PathLike) -> None:
    from vtkmodules.vtkCommonCore import vtkStringArray
    from vtkmodules.vtkIOGeometry import vtkSTLWriter
    from vtkmodules.vtkIOPLY import vtkPLYWriter
    from vtkmodules.vtkIOXML import vtkXMLPolyDataWriter

    ending, polydata = mesh_ending(path), mesh.transformed(LPS_TO_RAS).to_polydata()
    writer: vtkSTLWriter | vtkPLYWriter | vtkXMLPolyDataWriter
    if ending == ".stl":
        writer = vtkSTLWriter()
        writer.SetFileTypeToBinary()
        writer.SetHeader("DeepAction SPACE=LPS")
    elif ending == ".ply":
        writer = vtkPLYWriter()
        writer.AddComment("SPACE=LPS")
    else:
        writer, space = vtkXMLPolyDataWriter(), vtkStringArray()
        space.SetName("SPACE")
        space.InsertNextValue("LPS")
        polydata.GetFieldData().AddArray(space)
    with whole_file(path) as scratch:
        writer.SetFileName(os.fspath(scratch))
        writer.SetInputData(polydata)
        if not writer.Write() or writer.GetErrorCode():
            raise OSError("the disk may be full")
