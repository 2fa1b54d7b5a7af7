package cli

import (
	"errors"
	"math"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/pipe"
)

// addFlags declares the flags in the order in which the help lists them: job, input, command, output, cluster.
func (p *pipeCommand) addFlags() {
	flags := p.cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&p.node.Dir, "standalone", "", "need no cluster, and keep the job's progress in `DIR`")
	flags.StringVar(&p.cfg.Job, "job", "", "the job's `NAME`, the same for all its workers")
	addPipeInputFlags(flags, &p.cfg)
	addPipeCommandFlags(flags, &p.cfg)
	addPipeOutputFlags(flags, &p.cfg)
	addPipeJobFlags(flags, &p.cfg)
	flags.StringVar(&p.node.Listen, "listen", "",
		"with --standalone, serve the dashboard and more workers at `HOST:PORT`")
	flags.StringVar(&p.node.Advertise, "advertise", "", "the `HOST:PORT` that others dial, if it is not --listen")
	flags.BoolVar(&p.node.Insecure, "insecure", false, "let --listen take plaintext beyond loopback")
	p.remote = remoteFlags(p.cmd, endless)

	formats := []string{"lines", "csv", "tsv", "jsonl", "parquet"}
	for name, values := range map[string][]string{
		"format": formats, "command-format": formats[:len(formats)-1], "output-format": formats,
		"output-header": {"auto", "command", "input", "none"}, "compress": {"gzip", "zstd", "xz"},
	} {
		// The flags exist.
		_ = p.cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	_ = p.cmd.MarkFlagDirname("standalone")
}

func addPipeInputFlags(flags *pflag.FlagSet, cfg *pipe.Config) {
	in := &cfg.Input
	in.BlockSize = pipe.DefaultBlock
	flags.StringVar(&cfg.From, "from", "", "the input `URL`: a file, a directory, s3://, kafka:// or postgres://")
	flags.StringVar(&in.Glob, "glob", "", "take only files that match the `PATTERN`, such as '*.csv'")
	flags.StringArrayVar(&in.Exclude, "exclude", nil, "leave out what matches the `PATTERN`; may be repeated")
	flags.StringVar((*string)(&in.Format), "format", "",
		"the input's `FORMAT`: lines (the default), csv, tsv, jsonl or parquet")
	flags.BoolVar(&in.NoHeader, "no-header", false, "the first row of a CSV or TSV file is a record")
	flags.StringVar(&in.Separator, "separator", "", "the `CHARACTER` between fields, where it cannot be told")
	flags.IntVar(&in.SkipLines, "skip-lines", 0, "pass over the first `N` lines of each file, such as a title")
	flags.StringVar(&in.Encoding, "encoding", "", "the input's `ENCODING`, such as utf-16 or latin1")
	flags.BoolVar(&in.Watch, "watch", false, "keep taking new files")
	flags.BoolVar(&in.Follow, "follow", false, "keep reading files as they grow, through log rotation")
	flags.Var((*byteSize)(&in.BlockSize), "block", "the `SIZE` of a block, such as 64K or 16M")
	flags.Float64Var(&cfg.Rate, "rate", 0, "at most this many `RECORDS_PER_SECOND` for each subtask")
	flags.StringArrayVar(&in.GiveUp, "give-up", nil,
		"read no more of the `FILE`, and resume a failed job; may be repeated")
}

func addPipeCommandFlags(flags *pflag.FlagSet, cfg *pipe.Config) {
	flags.BoolVar(&cfg.Coprocess, "coprocess", false, "keep the command alive; it answers each record with one line")
	flags.BoolVar(&cfg.Input.WholeFiles, "each-file", false, "give the command whole files, untouched")
	flags.StringVar((*string)(&cfg.CommandFormat), "command-format", "",
		"the `FORMAT` that the command writes, if it is not that of its input")
	flags.StringVar((*string)(&cfg.OutputHeader), "output-header", "auto",
		"the `SOURCE` of the header of a command's CSV or TSV: command, input or none")
	flags.IntSliceVar(&cfg.OKExit, "ok-exit", []int{0}, "the exit `CODES` of a good run, such as 0,1 for grep")
	flags.DurationVar(&cfg.BlockTimeout, "block-timeout", 0, "a run that takes longer has failed")
	flags.StringVar(&cfg.Rejects, "rejects", "",
		"put records that fail, and a list of causes, under this `URL`, and go on")
}

func addPipeOutputFlags(flags *pflag.FlagSet, cfg *pipe.Config) {
	out := &cfg.Output
	flags.StringVar(&cfg.To, "to", "",
		"the output `URL`: a directory that all workers share, s3://, kafka://, postgres:// or iceberg://")
	flags.StringVar((*string)(&cfg.OutputFormat), "output-format", "", "convert the output to this `FORMAT`")
	flags.Var((*schemaFlag)(&out.Schema), "schema",
		"the `COLUMNS` of Parquet output, as 'id int64, name string' or @FILE")
	flags.StringVar(&out.Compress, "compress", "", "compress the output with this `TOOL`: gzip, zstd or xz")
	flags.BoolVar(&out.Mirror, "mirror", false, "write one file for each input file, under its name and in its order")
	flags.StringArrayVar(&out.PartitionBy, "partition-by", nil, "write folders named `FIELD`=value; may be repeated")
	flags.Var((*byteSize)(&out.RollSize), "roll-size", "hold a file back until it has this `SIZE`")
	flags.DurationVar(&out.RollTime, "roll-time", 0, "hold a file back until it is this old")
}

func addPipeJobFlags(flags *pflag.FlagSet, cfg *pipe.Config) {
	flags.IntVar(&cfg.Parallelism, "parallelism", runtime.GOMAXPROCS(0),
		"a new job runs `N` commands at once, over all its workers")
	flags.DurationVar(&cfg.Interval, "interval", time.Second, "the time between checkpoints, at which output appears")
	flags.Uint64Var(&cfg.Revision, "revision", 0, "a higher `N` takes the job over with a changed command")
	flags.DurationVar(&cfg.CommitTimeout, "commit-timeout", 0, "try publishing again after this long (default 5m)")
	flags.DurationVar(&cfg.DiscoverTimeout, "discover-timeout", 0, "try listing again after this long (default 5m)")
	flags.DurationVar(&cfg.WorkerTimeout, "worker-timeout", 0,
		"move a worker's tasks when it has been silent for this long (default 5s)")
	flags.StringVar(&cfg.FromSavepoint, "from-savepoint", "", "start a new job from the savepoint at this `URL`")
	flags.BoolVar(&cfg.Output.AssumeCommitted, "assume-committed", false,
		"the saved job has finished, so the savepoint's own output is published")
}

// byteSize is a flag in which K, M and G are powers of 1024, as for split and parallel.
type byteSize int64

func (b *byteSize) Type() string { return "size" }

func (b *byteSize) String() string {
	if *b == 0 {
		return "0" // The help shows no default for this.
	}
	return strings.ReplaceAll(text.Size(uint64(*b)), " ", "")
}

func (b *byteSize) Set(s string) error {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		*b = byteSize(n)
		return nil
	}
	if s != "" && strings.ContainsAny(s[len(s)-1:], "kKmMgG") {
		s += "iB"
	}
	n, err := humanize.ParseBytes(s)
	if err != nil {
		return errors.New("want a size such as 4096, 64K or 16M")
	}
	*b = byteSize(min(n, math.MaxInt64))
	return nil
}
