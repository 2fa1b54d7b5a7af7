// Package tablesink is what pipe needs of a sink for typed tables, beyond what every connector offers: the sink takes
// its columns from the source, and says which records do not fit before it is given them.
//
// The Iceberg sink is in another module, which pipe cannot import, so the two meet here. Start with Iceberg.
package tablesink

import (
	"context"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

// Iceberg is nil unless the program imports lake/iceberg. describe is nil if the records' types are not known.
var Iceberg func(ctx context.Context, url string, describe Describe) (Sink, error)

// Describe asks the source for its columns as they are now.
type Describe func(context.Context) (Origin, error)

// Origin describes the table whose change events a job carries.
type Origin struct {
	// Row is the schema of the table's rows, and Event that of whole events.
	Row, Event table.Schema
	// Key names the columns that identify a row, if there are any.
	Key []string
}

// Sink is a connector's sink whose records can be checked beforehand.
type Sink struct {
	worker.Sink[connector.Record]
	// NewCheck returns a Check for one goroutine.
	NewCheck func(context.Context) (Check, error)
}

// Check returns a *Misfit for a record that the sink would refuse. It judges by a schema that the table has had since
// readAt, so a column that was added before the record was read counts. Any other error is not the record's fault.
type Check func(ctx context.Context, r connector.Record, readAt time.Time) error

// Misfit says why a table cannot hold a record.
type Misfit struct{ Err error }

func (m *Misfit) Error() string { return "a record does not fit: " + m.Err.Error() }
func (m *Misfit) Unwrap() error { return m.Err }
