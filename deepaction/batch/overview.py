"""Writing the table and the page from what the output folder holds."""

from collections.abc import Sequence

from deepaction.batch.output_folder import PAGE, TABLE, OutputFolder
from deepaction.batch.page import write_page
from deepaction.batch.record import Row
from deepaction.batch.table import write_table


def write_overviews(output: OutputFolder, organs: Sequence[str]) -> None:
    """A batch and a review may call it at once: whichever finds the folder changed afterwards writes again."""

    def jpeg_of(row: Row) -> bytes | None:
        try:
            return output.thumbnail_of(row).read_bytes()
        except FileNotFoundError:
            return None

    written = None
    while (listed := output.listed()) != written:
        rows = output.rows()
        columns = [*dict.fromkeys([*organs, *(organ for row in rows for organ in row.result.organs)])]
        write_page(output.folder / PAGE, rows, columns, jpeg_of)
        write_table(output.folder / TABLE, rows, columns)  # last, as a spreadsheet that has it open may forbid this
        written = listed
