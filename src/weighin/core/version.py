"""The package version, which the build back end reads too."""

VERSION = "0.1.0"
