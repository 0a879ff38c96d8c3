package spec

import (
	"io/fs"
	"regexp"
	"strconv"
)

// The query of a signed URL is as secret as a password.
var urlWithQuery = regexp.MustCompile(`(?i)(https?://[^\s"?]*\?)[^\s"]+`)

// HideQueries returns text without the query of any URL in it.
func HideQueries(text string) string { return urlWithQuery.ReplaceAllString(text, "${1}xxxxx") }

// contentKey finds a listed file, which is the only other secret that a cluster file can hold.
var contentKey = regexp.MustCompile(`\bcontent["']?\s*:`)

// HasContents reports whether a cluster file has the text of a listed file.
func HasContents(text string) bool { return contentKey.MatchString(text) }

// FileMode is the mode in which a cluster file with this text is written.
func FileMode(text string) fs.FileMode {
	if urlWithQuery.MatchString(text) || HasContents(text) {
		return 0o600
	}
	return 0o644
}

// Quota is the size at which the members refuse writes.
func (e Etcd) Quota() int64 {
	if quota, err := strconv.ParseInt(e.ExtraArgs["quota-backend-bytes"], 10, 64); err == nil && quota > 0 {
		return quota
	}
	return 2 << 30
}
