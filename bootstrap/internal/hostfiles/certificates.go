package hostfiles

import (
	"encoding/pem"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/bootstrap/bootstrap/internal/peers"
	"example.com/bootstrap/bootstrap/internal/pki"
	"example.com/bootstrap/bootstrap/internal/spec"
	"example.com/bootstrap/bootstrap/internal/state"
)

// Certificates are the trust bundles and leaves of a master or etcd host: the agent's, the member's and
// that of etcd's client. A master keeps each leaf that still fits, and issues the others.
func Certificates(self state.Self) ([]File, error) {
	s := self.Secrets
	declared, _ := self.Cluster.Host(self.Host.Role, self.Host.ID)
	type wanted struct {
		ca             pki.CA
		leaf           pki.Leaf
		caPath, path   string
		nameInEtcdPart string
	}
	list := []wanted{{s.Agent, pki.AgentLeaf(self.Host.Identity(), declared.Address), state.AgentCA, state.AgentPair, peers.AgentLeaf}}
	if _, ok := self.Member(); ok {
		leaf := pki.EtcdLeaf(self.Cluster, declared)
		// A peer's certificate must cover the address that it connects from, also where a name is declared.
		if ip := self.Host.Address; ip.IsValid() && !slices.Contains(leaf.Hosts, ip.String()) {
			leaf.Hosts = append(leaf.Hosts, ip.String())
		}
		if adoption := self.Host.Adoption; adoption != nil {
			leaf.Hosts = append(leaf.Hosts, adoption.Names...)
		}
		list = append(list, wanted{s.Etcd, leaf, state.EtcdCA, state.EtcdMember, peers.MemberLeaf})
	}
	if self.Host.Role == spec.Master && self.Cluster.Etcd.External == nil {
		leaf := pki.Leaf{CommonName: self.Host.Identity().String() + "-etcd-client", Client: true}
		list = append(list, wanted{s.Etcd, leaf, state.ClientCA, state.ClientPair, ""})
	}
	var files []File
	for _, w := range list {
		pair := s.Leaves[w.nameInEtcdPart]
		if w.ca.Key != "" {
			if pair = ReadPair(self.Root.Path(w.path)); w.ca.Fits(pair, w.leaf, time.Now()) != nil {
				var err error
				if pair, err = w.ca.Issue(w.leaf, self.Cluster.PKI, time.Now()); err != nil {
					return nil, err
				}
			}
		}
		files = append(files, File{Path: w.caPath, Data: w.ca.Bundle(), Mode: 0o644}, File{Path: w.path, Data: JoinPair(pair), Mode: 0o600})
	}
	return files, nil
}

// JoinPair returns a certificate and its key as one file.
func JoinPair(pair pki.Pair) []byte {
	return []byte(strings.TrimSpace(pair.Cert) + "\n" + strings.TrimSpace(pair.Key) + "\n")
}

// ReadPair reads such a file. What can't be read is left empty.
func ReadPair(path string) pki.Pair {
	data, _ := os.ReadFile(path)
	return SplitPair(data)
}

// SplitPair undoes JoinPair.
func SplitPair(data []byte) (pair pki.Pair) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			pair.Cert += string(pem.EncodeToMemory(block))
		} else {
			pair.Key += string(pem.EncodeToMemory(block))
		}
	}
	return pair
}
