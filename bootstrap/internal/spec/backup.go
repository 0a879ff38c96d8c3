package spec

import (
	"crypto/x509"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// DefaultBackupDir is where each master keeps its snapshots.
const DefaultBackupDir = "/var/lib/bootstrap/snapshots"

// Backup says when snapshots are taken, and where they are kept.
type Backup struct {
	// Disabled ends the schedule. Commands still take snapshots.
	Disabled bool          `yaml:"disabled,omitempty"`
	Every    time.Duration `yaml:"every,omitempty"`
	// Keep is how many scheduled snapshots stay in each place, and how many others.
	Keep int    `yaml:"keep,omitempty"`
	Dir  string `yaml:"dir,omitempty"`
	S3   *S3    `yaml:"s3,omitempty"`
}

// S3 is a bucket of an S3-compatible store. Its credentials are in the secrets file.
type S3 struct {
	Endpoint string `yaml:"endpoint"`
	Bucket   string `yaml:"bucket"`
	Prefix   string `yaml:"prefix,omitempty"`
	Region   string `yaml:"region,omitempty"`
	// CA is PEM text, trusted for the endpoint in place of the host's CAs.
	CA string `yaml:"ca,omitempty"`
	// VirtualHost puts the bucket in the host's name, not in the path.
	VirtualHost bool `yaml:"virtualHost,omitempty"`
}

// Metrics says where each agent serves Prometheus metrics.
type Metrics struct {
	// Listen is an address and a port, or MetricsOff.
	Listen string `yaml:"listen,omitempty"`
}

// MetricsOff is the value of metrics.listen for no listener.
const MetricsOff = "off"

func (c *Cluster) setBackupDefaults() {
	b := &c.Backup
	setDefault(&b.Every, 6*time.Hour)
	setDefault(&b.Keep, 8)
	if setDefault(&b.Dir, DefaultBackupDir); path.IsAbs(b.Dir) {
		b.Dir = path.Clean(b.Dir)
	}
	if b.S3 != nil {
		b.S3.SetDefaults()
	}
	setDefault(&c.Metrics.Listen, "127.0.0.1:7447")
}

// SetDefaults fills in what is not given, and gives each value its one spelling.
func (s *S3) SetDefaults() {
	s.Endpoint, s.Prefix = strings.TrimRight(s.Endpoint, "/"), strings.Trim(s.Prefix, "/")
	setDefault(&s.Region, "us-east-1")
}

// Validate judges a store that was not read from a cluster file.
func (s *S3) Validate() error {
	r := &report{}
	r.checkS3(s)
	return r.faults.asError()
}

func (r *report) checkBackup(c *Cluster) {
	b := c.Backup
	if b.Every < 10*time.Second {
		r.fail("backup.every", "use 10s or more; `disabled: true` turns the schedule off", "%s is too short an interval", b.Every)
	}
	if b.Keep < 1 {
		r.fail("backup.keep", "use 1 or more", "%d would keep no snapshot", b.Keep)
	}
	if err := checkPath(b.Dir); err != nil {
		r.reject("backup.dir", err)
	} else if slices.ContainsFunc([]string{path.Join(c.Etcd.DataDir, "member"), "/var/lib/etcd", "/etc/kubernetes"}, func(dir string) bool { return within(b.Dir, dir) }) {
		r.fail("backup.dir", "use a folder of its own; the default is "+DefaultBackupDir, "%s is in a folder that a reset empties or moves", quote(b.Dir))
	}
	if b.S3 != nil {
		r.checkS3(b.S3)
	}
	if c.Metrics.Listen == MetricsOff {
		return
	}
	const hint = "write 127.0.0.1:7447, or 0.0.0.0:7447 for every address, or " + MetricsOff
	if at, err := netip.ParseAddrPort(c.Metrics.Listen); err != nil || at.Port() == 0 {
		r.fail("metrics.listen", hint, "%s is not an IP address and a port", quote(c.Metrics.Listen))
	} else if slices.Contains([]uint16{EtcdClientPort, EtcdPeerPort, APIServerPort, ProxyPort, AgentPort}, at.Port()) {
		r.fail("metrics.listen", hint, "the cluster uses port %d itself", at.Port())
	}
}

var (
	bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][-._A-Za-z0-9]+[A-Za-z0-9]$`)
	regionPattern = regexp.MustCompile(`^[-._A-Za-z0-9]+$`)
)

func (r *report) checkS3(s *S3) {
	const field = "backup.s3."
	if u, err := url.Parse(s.Endpoint); s.Endpoint == "" {
		r.fail(field+"endpoint", "write it like https://s3.eu-west-1.amazonaws.com", "is missing")
	} else if err == nil && u.User != nil {
		r.fail(field+"endpoint", "the cluster file holds no secret: credentials go under `s3` in secrets.yaml", "holds a user name or password")
	} else if err := checkURL(s.Endpoint, "https", "http"); err != nil {
		r.reject(field+"endpoint", err)
	} else if u.Path != "" || u.RawQuery != "" || u.Fragment != "" {
		r.fail(field+"endpoint", "end it after the host and port; the rest goes in bucket and prefix", "has a path")
	}
	if len(s.Bucket) > 255 || !bucketPattern.MatchString(s.Bucket) {
		r.fail(field+"bucket", "give the bucket's name alone, with no s3:// and no folder", "%s is not a bucket's name", quote(s.Bucket))
	}
	if s.Prefix != "" && (path.Clean("/"+s.Prefix) != "/"+s.Prefix || strings.ContainsFunc(s.Prefix, unicode.IsControl)) {
		r.fail(field+"prefix", "write it like clusters/demo", "%s is not a folder in a bucket", quote(s.Prefix))
	}
	if !regionPattern.MatchString(s.Region) {
		r.fail(field+"region", "write it like eu-west-1", "%s is not a region", quote(s.Region))
	}
	switch {
	case strings.Contains(s.CA, "PRIVATE KEY"):
		r.fail(field+"ca", "keep only the certificate: the cluster file holds no secret", "holds a private key")
	case s.CA != "" && !x509.NewCertPool().AppendCertsFromPEM([]byte(s.CA)):
		r.fail(field+"ca", "paste the certificate itself, not its path, indented under `ca: |`", "holds no PEM certificate")
	}
}
