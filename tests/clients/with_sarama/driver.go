// The commands of ../driver.py on Sarama, as Debian packages it.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/Shopify/sarama"
)

const timeout = 2 * time.Minute

func main() {
	brokers, command, operands := strings.Split(os.Args[1], ","), os.Args[2], os.Args[3:]
	config := sarama.NewConfig()
	config.Version = sarama.V2_1_0_0
	config.Net.ReadTimeout = timeout
	config.Metadata.Retry.Max = 100
	if os.Getenv("SASL_MECHANISM") != "" {
		signIn(config)
	}
	switch command {
	case "produce":
		produce(brokers, config, operands[0], operands[1])
	case "consume":
		consume(brokers, config, operands[0], operands[1])
	default:
		administer(must(sarama.NewClient(brokers, config)), must(sarama.NewClusterAdmin(brokers, config)), command, operands)
	}
}

// This release sends zstd in a version of Produce that Kafka refuses too.
var codecs = map[string]sarama.CompressionCodec{
	"none":   sarama.CompressionNone,
	"gzip":   sarama.CompressionGZIP,
	"snappy": sarama.CompressionSnappy,
	"lz4":    sarama.CompressionLZ4,
}

func produce(brokers []string, config *sarama.Config, topic, codec string) {
	var document struct{ Headers, Records [][2]string }
	check(json.NewDecoder(os.Stdin).Decode(&document))
	var headers []sarama.RecordHeader
	for _, header := range document.Headers {
		headers = append(headers, sarama.RecordHeader{Key: []byte(header[0]), Value: []byte(header[1])})
	}
	var messages []*sarama.ProducerMessage
	for _, record := range document.Records {
		key, value := sarama.StringEncoder(record[0]), sarama.StringEncoder(record[1])
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: key, Value: value, Headers: headers})
	}
	config.Producer.Compression = codecs[codec]
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1
	producer := must(sarama.NewSyncProducer(brokers, config))
	check(producer.SendMessages(messages))
	check(producer.Close())
}

func consume(brokers []string, config *sarama.Config, topic, groupID string) {
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if os.Getenv("ISOLATION_LEVEL") != "read_uncommitted" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	// Without a retention, it commits in a version that Kafka 4 has dropped too.
	config.Consumer.Offsets.Retention = 7 * 24 * time.Hour
	config.Consumer.Group.Session.Timeout = 45 * time.Second
	config.Consumer.Group.Heartbeat.Interval = 200 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Max = 100
	config.Consumer.Group.Rebalance.Retry.Backoff = 200 * time.Millisecond
	group := must(sarama.NewConsumerGroup(brokers, groupID, config))
	running, stop := context.WithCancel(context.Background())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		stop()
	}()
	for running.Err() == nil {
		check(group.Consume(running, []string{topic}, reporter{topic}))
	}
	check(group.Close())
}

type object = map[string]any

type reporter struct{ topic string }

func (r reporter) Setup(session sarama.ConsumerGroupSession) error {
	owned := append([]int32{}, session.Claims()[r.topic]...)
	sort.Slice(owned, func(a, b int) bool { return owned[a] < owned[b] })
	emit(object{"assigned": owned})
	return nil
}

func (reporter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (reporter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		headers := [][2]string{}
		for _, header := range message.Headers {
			headers = append(headers, [2]string{string(header.Key), string(header.Value)})
		}
		session.MarkMessage(message, "")
		emit(object{"consumed": object{
			"partition": message.Partition,
			"offset":    message.Offset,
			"key":       string(message.Key),
			"value":     string(message.Value),
			"headers":   headers,
		}})
	}
	return nil
}

func administer(client sarama.Client, admin sarama.ClusterAdmin, command string, operands []string) {
	count := func() int32 { return int32(must(strconv.Atoi(operands[1]))) }
	switch command {
	case "offsets":
		topic, offsets := operands[0], []int64{}
		partitions := must(client.Partitions(topic))
		committed := must(admin.ListConsumerGroupOffsets(operands[1], map[string][]int32{topic: partitions}))
		for _, partition := range partitions {
			offsets = append(offsets, committed.GetBlock(topic, partition).Offset)
		}
		emit(offsets)
	case "topics":
		counts := object{}
		for _, topic := range must(client.Topics()) {
			counts[topic] = len(must(client.Partitions(topic)))
		}
		emit(counts)
	case "create":
		check(admin.CreateTopic(operands[0], &sarama.TopicDetail{NumPartitions: count(), ReplicationFactor: 1}, false))
	case "delete":
		check(admin.DeleteTopic(operands[0]))
	case "grow":
		check(admin.CreatePartitions(operands[0], count(), nil, false))
	case "configure":
		var configs map[string]*string
		check(json.NewDecoder(os.Stdin).Decode(&configs))
		check(admin.AlterConfig(sarama.TopicResource, operands[0], configs, false))
	case "configs":
		// Its admin would ask in version 0, which Kafka 4 has dropped too.
		resources := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: operands[0]}}
		request, stated := sarama.DescribeConfigsRequest{Version: 1, Resources: resources}, object{}
		for _, entry := range must(must(client.Controller()).DescribeConfigs(&request)).Resources[0].Configs {
			if entry.Source == sarama.SourceTopic {
				stated[entry.Name] = entry.Value
			}
		}
		emit(stated)
	default:
		log.Fatalf("no command %q", command)
	}
}

// One write, so that lines from two goroutines never mix.
func emit(value any) {
	must(os.Stdout.Write(append(must(json.Marshal(value)), '\n')))
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
