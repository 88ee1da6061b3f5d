"""The release number. It is defined here, so that a checkout that is not installed can record it too."""

VERSION = "0.8.0"
