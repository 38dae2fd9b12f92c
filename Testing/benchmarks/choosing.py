"""Choosing studies by name on the command line."""


def parse_with_studies(parser, *functions):
    """The options, whose `studies` are the functions that were named, or else all."""
    known = {study.__name__: study for study in functions}
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"{', '.join(known)}; by default all")
    options = parser.parse_args()
    for unknown in set(options.studies) - set(known):
        parser.error(f"there is no study {unknown}")
    options.studies = [known[name] for name in options.studies or known]
    return options
