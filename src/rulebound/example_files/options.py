"""What a user can say about a file of examples, to settle what the file leaves open."""

from typing import NamedTuple


class FileOptions(NamedTuple):
    """Each field is a keyword of `read_examples` and a flag of `train` and `eval`. None leaves it to the reader."""

    input_column: str | None = None
    output_column: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    sheet: str | None = None


FILE_FLAGS = "--input-column, --output-column, --delimiter, --header and --sheet"
