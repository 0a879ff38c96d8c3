package main

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"example.com/bootstrap/images"
)

// pieceSizes are those of the files in the layers. Each size has one file of random bytes, which is in
// the layers under many names. Neither side compresses, or looks for repeats.
func pieceSizes() []int64 { return []int64{31_000_003, 1_100_009, 40_009} }

// oneLayer and manyLayers give the sizes of each image's layers, which add up to total or a little more.
func oneLayer(total int64) [][]int64 { return [][]int64{{total}} }

// The layers have 50 kB to 400 MB, and most are small, as in real images.
func manyLayers(total int64) (all [][]int64) {
	random := rand.New(rand.NewPCG(1, 1))
	for total > 0 {
		var layers []int64
		for n := 3 + random.IntN(8); n > 0 && total > 0; n-- {
			size := min(int64(50_000)<<random.IntN(13), total)
			size += random.Int64N(size)
			layers, total = append(layers, size), total-size
		}
		all = append(all, layers)
	}
	return all
}

// writeImages writes an archive of images with layers of these sizes, and returns their names.
func writeImages(path, arch string, sizes [][]int64) (names []string, err error) {
	dir, random := filepath.Dir(path), rand.NewChaCha8([32]byte{})
	piece := func(size int64) string { return filepath.Join(dir, fmt.Sprint("piece-", size)) }
	for _, size := range pieceSizes() {
		data, err := io.ReadAll(io.LimitReader(random, size))
		if err := errors.Join(err, os.WriteFile(piece(size), data, 0o644)); err != nil {
			return nil, err
		}
	}
	all := map[string]v1.Image{}
	for i, layers := range sizes {
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}})
		if err != nil {
			return nil, err
		}
		for j, left := range layers {
			var files []images.File
			for _, size := range pieceSizes() {
				for ; left >= size; left -= size {
					files = append(files, images.File{Path: fmt.Sprintf("%d/%d/%d", i, j, len(files)), Source: piece(size), Mode: 0o644})
				}
			}
			layer, err := images.Layer(files)
			if err != nil {
				return nil, err
			}
			if image, err = mutate.AppendLayers(image, layer); err != nil {
				return nil, err
			}
		}
		names = append(names, fmt.Sprintf("lab.test/large:%d", i))
		all[names[i]] = image
	}
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return names, errors.Join(images.WriteArchive(f, all), f.Close())
}
