"""`python -m jaxqr`."""

from jaxqr.cli import main

raise SystemExit(main())
