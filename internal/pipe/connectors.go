package pipe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/connector/kafka"
	"github.com/coordd/coordd/connector/postgres"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

// system is an outside system that --from or --to can name. Its source and sink refuse a URL that holds a password, so
// a URL may be shown or stored only after one of them has accepted it.
type system struct {
	source func(ctx context.Context, url, job string) (worker.Source[connector.Record], error)
	sink   func(ctx context.Context, url string) (worker.Sink[connector.Record], error)
	// tableSink is set in place of sink if the system's tables have types.
	tableSink func(ctx context.Context, url string, describe tablesink.Describe) (tablesink.Sink, error)
	// describe is set if the source knows the types of its records.
	describe func(ctx context.Context, url string) (tablesink.Origin, error)
	// identity, if set, returns the part of a URL that is fixed for the job's life. Otherwise all of it is.
	identity func(url string) (string, error)
	// takesJSON says that the sink's records must be JSON.
	takesJSON bool
	// oneSplit says that the source has work for only one subtask.
	oneSplit bool
}

// systems is by the URL's scheme. Every other URL names files.
var systems = map[string]*system{
	"kafka":      {source: kafkaSource, sink: kafka.Sink, identity: kafka.Identity},
	"postgres":   postgresSystem,
	"postgresql": postgresSystem,
	"iceberg":    {tableSink: icebergSink, identity: withoutOptions, takesJSON: true},
}

// icebergSink works in coordd-lake. Any other program hands a job that needs it over to that one: see LacksLake.
func icebergSink(ctx context.Context, address string, describe tablesink.Describe) (tablesink.Sink, error) {
	if tablesink.Iceberg == nil {
		return tablesink.Sink{}, errors.New("an Iceberg URL starts with iceberg://, and needs coordd-lake")
	}
	return tablesink.Iceberg(ctx, address, describe)
}

var postgresSystem = &system{
	source: postgresSource, sink: postgres.Sink, describe: describePostgres, takesJSON: true, oneSplit: true,
}

func describePostgres(ctx context.Context, address string) (o tablesink.Origin, _ error) {
	d, err := postgres.Describe(ctx, address)
	if err == nil {
		o.Row, err = table.Parse(d.Row)
	}
	if o.Key = d.Key; err == nil {
		o.Event, err = table.Parse(d.Event)
	}
	return o, err
}

// describeSource returns nil unless the source knows the types of its records, and no command can change them.
func (c *Config) describeSource() tablesink.Describe {
	from := systemOf(c.From)
	if from == nil || from.describe == nil || len(c.Command) > 0 {
		return nil
	}
	return func(ctx context.Context) (tablesink.Origin, error) { return from.describe(ctx, c.From) }
}

func withoutOptions(address string) (string, error) {
	place, _, _ := strings.Cut(address, "?")
	return place, nil
}

// systemOf returns nil for files.
func systemOf(address string) *system {
	if scheme, _, isURL := strings.Cut(address, "://"); isURL {
		return systems[strings.ToLower(scheme)]
	}
	return nil
}

// kafkaSource shows the job to lag tools as a consumer group, unless the URL says otherwise.
func kafkaSource(ctx context.Context, address, job string) (worker.Source[connector.Record], error) {
	base, query, _ := strings.Cut(address, "?")
	if options, err := url.ParseQuery(query); err == nil && !options.Has("group") {
		// The rest stays as it was typed: encoding it again would turn %20 into a +, which the connector keeps.
		address = base + "?" + strings.TrimPrefix(query+"&group=coordd-"+job, "&")
	}
	return kafka.Source(ctx, address)
}

func postgresSource(ctx context.Context, address, _ string) (worker.Source[connector.Record], error) {
	return postgres.Source(ctx, address)
}

// OverwritesByKey reports whether a later record from a file replaces an earlier one with its key. Subtasks read blocks
// side by side, so with more than one the earlier record could win.
func (c *Config) OverwritesByKey() bool {
	_, query, _ := strings.Cut(c.To, "?")
	options, _ := url.ParseQuery(query) // The connector reports a malformed one.
	return systemOf(c.From) == nil && systemOf(c.To) != nil && options.Get("mode") == "upsert"
}

// Scales reports whether more subtasks would get any work.
func (c *Config) Scales() bool {
	from := systemOf(c.From)
	return from == nil || !from.oneSplit
}

// identityOf returns what the job stores of a URL that its end has accepted.
func identityOf(address string) string {
	if s := systemOf(address); s != nil && s.identity != nil {
		address, _ = s.identity(address)
	}
	return address
}

// checkSystems refuses the flags that an outside system has no use for, and chooses the formats that it needs. No error
// repeats a URL.
func (c *Config) checkSystems() error {
	from, to := systemOf(c.From), systemOf(c.To)
	in, out := c.Input, c.Output
	var err error
	if from != nil {
		err = refuseFileFlags("--from", []setting{
			{"--glob", in.Glob}, {"--exclude", in.Exclude}, {"--no-header", in.NoHeader}, {"--separator", in.Separator},
			{"--skip-lines", in.SkipLines}, {"--encoding", in.Encoding}, {"--watch", in.Watch}, {"--follow", in.Follow},
			{"--each-file", in.WholeFiles}, {"--give-up", in.GiveUp}, {"--mirror", out.Mirror},
			{"--block", in.BlockSize != DefaultBlock},
			{"--format " + string(in.Format), !in.Format.IsLines() && in.Format != rows.JSONL},
		})
	}
	if to != nil && err == nil {
		err = refuseFileFlags("--to", []setting{
			{"--compress", out.Compress}, {"--mirror", out.Mirror}, {"--partition-by", out.PartitionBy},
			{"--roll-size", out.RollSize}, {"--roll-time", out.RollTime}, {"--assume-committed", out.AssumeCommitted},
			{"--output-format parquet", c.OutputFormat == rows.Parquet}, {"--schema", out.Schema},
		})
	}
	c.untouched = from != nil && to != nil && len(c.Command) == 0 && in.Format == "" && c.OutputFormat == ""
	fromPlace, _, _ := strings.Cut(c.From, "?")
	toPlace, _, _ := strings.Cut(c.To, "?")
	switch {
	case err != nil:
		return err
	case from != nil && from.source == nil:
		return errors.New("--from names a system that pipe can only write to")
	case systemOf(c.Rejects) != nil:
		return errors.New("--rejects takes a directory or an S3 prefix")
	case from == systems["kafka"] && fromPlace == toPlace:
		return errors.New("--from and --to name one topic, so the job would read its own output")
	case c.untouched && c.Rejects != "" && to.tableSink == nil:
		return errors.New("--rejects has no use here: with no command and no --format, records pass untouched")
	case to != nil && in.Watch && c.Rejects == "":
		return errors.New("--watch keeps its list of taken files in a directory, and --to is none; " +
			"give --rejects, or use --follow")
	case to != nil && to.takesJSON && c.OutputFormat != "" && c.OutputFormat != rows.JSONL:
		return fmt.Errorf("--to takes JSON, so --output-format cannot be %s", c.OutputFormat)
	case !c.untouched:
		c.chooseFormats(from, to)
	}
	return nil
}

func refuseFileFlags(end string, flags []setting) error {
	for _, s := range flags {
		if s.isSet() {
			return fmt.Errorf("%s is for files, and %s does not name files", s.flag, end)
		}
	}
	return nil
}

func (c *Config) chooseFormats(from, to *system) {
	// A record on its own has no header, so a row goes as JSON unless the user says otherwise.
	if to != nil && (to.takesJSON || c.outputFormat().HasColumns() || c.outputFormat() == rows.Parquet) {
		c.OutputFormat = cmp.Or(c.OutputFormat, rows.JSONL)
	}
	// With no command, only JSON can come from a system and be converted, or go to one that takes JSON.
	if (from != nil || to != nil && to.takesJSON) && len(c.Command) == 0 && !c.OutputFormat.IsLines() {
		c.Input.Format = cmp.Or(c.Input.Format, rows.JSONL)
	}
}
