package chaos

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/internal/testing/kafkatest"
	"github.com/coordd/coordd/internal/testing/pgtest"
	"github.com/coordd/coordd/internal/wait"
)

// servers are a real Kafka broker and a real PostgreSQL, and a Python that has PyIceberg. No cut of the network affects
// them, so a worker that the cluster has given up can still write.
type servers struct {
	broker   *kafkatest.Broker
	producer *kgo.Client
	database *pgtest.Server
	python   string
	// Each is held through a fault of its server.
	brokerDown, databaseDown sync.Mutex
}

// start also gives this process, and so its children, the database's password and the catalog.
func (s *servers) start(ctx context.Context, source, dir string) (err error) {
	venv := filepath.Join(source, "bin", "iceberg-venv")
	s.python = filepath.Join(venv, "bin", "python")
	if _, err := os.Stat(s.python); err != nil {
		if _, err := output(ctx, "python3", "-m", "venv", venv); err != nil {
			return err
		}
	}
	requirements := filepath.Join(source, "lake/iceberg/testdata/requirements.txt")
	if _, err := output(ctx, s.python, "-m", "pip", "install", "-r", requirements); err != nil {
		return err
	}
	if s.broker, err = kafkatest.Start(ctx, filepath.Join(dir, "kafka"), 2); err != nil {
		return err
	}
	if s.producer, err = kgo.NewClient(kgo.SeedBrokers(s.broker.Addr), kgo.UnknownTopicRetries(-1)); err != nil {
		return err
	}
	if s.database, err = pgtest.Start(ctx, "wal_level=logical"); err != nil {
		return err
	}
	return errors.Join(
		os.Setenv("PGPASSWORD", s.database.Password),
		os.Setenv("PYICEBERG_CATALOG__LAKE__URI", "sqlite:///"+filepath.Join(dir, "catalog.db")),
		os.Setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", "file://"+filepath.Join(dir, "lake")),
	)
}

func (s *servers) close() {
	if s.producer != nil {
		s.producer.Close()
	}
	if s.broker != nil {
		s.broker.Close()
	}
	if s.database != nil {
		_ = s.database.Close() // It fails only to remove a temporary directory.
	}
}

// takeDown keeps a server down for the length of the fault, if one of the round's jobs uses it.
func (s *strike) takeDown(uses func(*job) bool, alone *sync.Mutex, down, up func() error) bool {
	if !slices.ContainsFunc(s.jobs, uses) || !alone.TryLock() {
		return false
	}
	defer alone.Unlock()
	err := down()
	_ = wait.Sleep(s.ctx, s.lasts)
	if err = errors.Join(err, up()); err != nil {
		s.fail(err)
	}
	return true
}

func signalBroker(sig syscall.Signal) func(*strike) bool {
	return func(s *strike) bool {
		broker := s.servers.broker
		down := func() error { broker.Signal(sig); return nil }
		up := func() error {
			if sig == syscall.SIGSTOP {
				broker.Resume()
			} else if err := broker.Restart(); err != nil {
				return err
			}
			return broker.Await(s.ctx)
		}
		return s.takeDown(func(j *job) bool { return j.usesBroker }, &s.servers.brokerDown, down, up)
	}
}

func killDatabase(s *strike) bool {
	db := s.servers.database
	up := func() error { return db.Restart(s.ctx) }
	return s.takeDown(func(j *job) bool { return j.usesDatabase }, &s.servers.databaseDown, db.Kill, up)
}
