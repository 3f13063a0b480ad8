"""Turns a Dockerfile or a build script into a `Recipe`: what it clones, patches and installs."""
