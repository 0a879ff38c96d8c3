// Package manifests holds the embedded templates of what hosts run: the Compose project, the units
// and the add-ons. It serves the workflows and is not meant for other programs.
package manifests
