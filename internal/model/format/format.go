// Package format numbers the formats of what a cluster replicates and stores.
//
// A cluster writes one version, which only `coordd cluster upgrade` raises, and only when every member reads the
// next. So nothing that a newer version brings may enter the log before that.
//
// Needed tells which version a message takes, from the table in fields.go. Unknown names a field that this build
// cannot read. docs/formats.md describes each format.
package format

// The versions. Each includes all that the one before it can say.
const (
	// V1 is the first release's.
	V1 = 1
	// V2 adds the storage's mark, commands that span log entries, and what fields.go lists.
	V2 = 2

	// Highest is the newest version that this build reads. A new cluster starts at it.
	Highest = V2
)
