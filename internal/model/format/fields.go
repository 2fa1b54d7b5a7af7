package format

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/coordd/coordd/internal/model/refusal"
)

// since holds the version that brought each field and enum value which version 1 lacks. It covers all that a job
// command, a job's record, a snapshot or a savepoint can hold. A test fails for a new one that is not listed. What lies
// inside a field of the newest version needs no entry, since it cannot be reached without that field.
var since = map[protoreflect.FullName]uint32{
	"coordd.v1.JobSpec.commit_timeout":   V2,
	"coordd.v1.JobSpec.discover_timeout": V2,
	"coordd.v1.Operation.max_subtasks":   V2,
	"coordd.v1.Command.part":             V2,
	"coordd.v1.SnapshotHeader.parts":     V2,

	"coordd.v1.Command.Complete.base":    V2,
	"coordd.v1.Command.Complete.reused":  V2,
	"coordd.v1.JobSpec.worker_timeout":   V2,
	"coordd.v1.Command.election":         V2,
	"coordd.v1.SnapshotHeader.elections": V2,

	"coordd.v1.Input.broadcast": V2,
	"coordd.v1.Input.side":      V2,

	"coordd.v1.JobRecord.split_orders":        V2,
	"coordd.v1.Savepoint.split_orders":        V2,
	"coordd.v1.Command.Complete.split_orders": V2,
	"coordd.v1.Operation.split_order":         V2,
	"coordd.v1.OPERATION_KIND_STEER":          V2,
}

// Needed returns the lowest version that can say all that is set in m, at any depth.
func Needed(m proto.Message) uint32 {
	version, _ := newest(m)
	return version
}

// Require refuses m if it needs a newer version than the one that the cluster writes. The refusal names the
// setting, and what names m, as in `job "ingest"`.
func Require(cluster uint32, what string, m proto.Message) error {
	if cluster >= Highest {
		return nil
	}
	if version, name := newest(m); version > cluster {
		return TooOld(cluster, version, fmt.Sprintf("%s sets %s", what, name))
	}
	return nil
}

// TooOld is the refusal of something that needs a newer version than the cluster writes. The reason is a clause,
// as in `job "ingest" sets commit_timeout`.
func TooOld(cluster, needed uint32, reason string) error {
	return refusal.New(refusal.Conflict,
		"%s, which needs format %d, and the cluster writes format %d; "+
			"once every node runs this release, run `coordd cluster upgrade`", reason, needed, cluster)
}

// newest returns the highest version among the fields and enum values set in m, and the first name that has it.
func newest(m proto.Message) (version uint32, name protoreflect.Name) {
	version = V1
	note := func(d protoreflect.Descriptor) {
		if d != nil && since[d.FullName()] > version {
			version, name = since[d.FullName()], d.Name()
		}
	}
	find(m.ProtoReflect(), func(part protoreflect.Message) bool {
		part.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			note(field)
			switch enum := field.Enum(); {
			case enum == nil:
			case field.IsList():
				for i := range value.List().Len() {
					note(enum.Values().ByNumber(value.List().Get(i).Enum()))
				}
			default:
				note(enum.Values().ByNumber(value.Enum()))
			}
			return true
		})
		return false
	})
	return version, name
}
