// Command sites stands in for the public registry and the release site, in a lab host. It serves an
// empty registry that takes pushes, and the files of a directory, over https under any name.
package main

import (
	"log"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/registry"
)

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: sites CERTIFICATE KEY DIRECTORY")
	}
	http.Handle("/v2/", registry.New())
	http.Handle("/", http.FileServer(http.Dir(os.Args[3])))
	log.Fatal(http.ListenAndServeTLS(":443", os.Args[1], os.Args[2], nil))
}
