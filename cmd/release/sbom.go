package main

import (
	"bytes"
	"debug/buildinfo"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
)

// writeSBOM describes programs by what the Go linker recorded in them: the modules that they really
// hold, and the standard library. The first program is the subject.
func writeSBOM(path, version string, programs []string) error {
	var (
		applications []cdx.Component
		dependencies []cdx.Dependency
		libraries    = map[string]cdx.Component{}
	)
	for i, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return err
		}
		sum, _, err := sumOf(program)
		if err != nil {
			return err
		}
		name := filepath.Base(program)
		application := cdx.Component{
			BOMRef: name, Type: cdx.ComponentTypeApplication, Name: name, Version: version,
			Hashes: &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sum}},
		}
		modules := append([]*debug.Module{{Path: "stdlib", Version: strings.TrimPrefix(info.GoVersion, "go")}}, info.Deps...)
		// The checkout's own programs have no module version. A plugin has its project's.
		if i > 0 && info.Main.Sum != "" {
			application.Version, modules = info.Main.Version, append(modules, &info.Main)
		}
		var refs []string
		for _, module := range modules {
			library := libraryOf(module)
			libraries[library.BOMRef], refs = library, append(refs, library.BOMRef)
		}
		applications = append(applications, application)
		dependencies = append(dependencies, cdx.Dependency{Ref: name, Dependencies: &refs})
	}
	components := applications[1:]
	for _, ref := range slices.Sorted(maps.Keys(libraries)) {
		components = append(components, libraries[ref])
	}
	bom := cdx.NewBOM()
	bom.Metadata, bom.Components, bom.Dependencies = &cdx.Metadata{Component: &applications[0]}, &components, &dependencies
	var text bytes.Buffer
	if err := cdx.NewBOMEncoder(&text, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o644)
}

func libraryOf(module *debug.Module) cdx.Component {
	if module.Replace != nil {
		module = module.Replace
	}
	purl := "pkg:golang/" + module.Path + "@" + url.QueryEscape(module.Version)
	return cdx.Component{BOMRef: purl, Type: cdx.ComponentTypeLibrary, Name: module.Path, Version: module.Version, PackageURL: purl}
}
