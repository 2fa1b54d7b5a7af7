// Package api is coordd's protobuf schema, as generated Go, and the limits of the wire. The same
// messages are the domain model, so a file handle passes unconverted from an acknowledgement to the
// log and to snapshots. The schema is under proto/.
package api

// Limits on what workers and clients send. docs/operations.md lists them for operators.
const (
	// MaxMessageSize bounds one request or frame.
	MaxMessageSize = 16 << 20
	// MaxPayloadSize bounds one event, request, report or committable, and a coordinator's config.
	MaxPayloadSize = 1 << 20
	// MaxMetaSize bounds the name and the meta of a piece.
	MaxMetaSize = 1 << 10
)

// SourceCoordinator is the kind of the coordinator that every node holds.
const SourceCoordinator = "source"

// Features are the optional parts of the worker protocol. A hello and a welcome each list those of their sender.
const (
	// FeatureNotices means that a worker may send notices, and that a leader shows them.
	FeatureNotices = "notices"
	// FeatureSpecCheck means that a leader refuses a worker whose spec differs from the job's in anything that tasks
	// act on. Under a leader without it, a worker must compare the specs itself.
	FeatureSpecCheck = "spec-check"
	// FeatureForget means that a leader's stock enumerator obeys the field forget of a discovery.
	FeatureForget = "forget"
	// FeatureStorageMark means that a worker writes only to a storage that has the cluster's mark. For a worker
	// without it, the leader looks for a checkpoint's files itself.
	FeatureStorageMark = "storage-mark"
	// FeatureFigures means that a worker sends live figures and answers questions, and that a leader takes both.
	FeatureFigures = "figures"
	// FeatureOrders means that a worker obeys split orders. A leader refuses a worker without it while any is in force.
	FeatureOrders = "orders"
)
