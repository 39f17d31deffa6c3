import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.PrintStream;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The commands of ../driver.py on Kafka's own client. GROUP_PROTOCOL may name the newer consumer protocol. */
public class Driver {
    static final ObjectMapper JSON = new ObjectMapper();
    static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);
    static final String GROUP_PROTOCOL = System.getenv().getOrDefault("GROUP_PROTOCOL", "classic");

    public static void main(String[] args) throws Exception {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", args[0], "request.timeout.ms", 60_000));
        if (System.getenv("SASL_MECHANISM") != null) {
            signIn(config, System.getenv());
        }
        switch (args[1]) {
            case "transact" -> Transactor.takeSteps(config, args[2]);
            case "produce" -> produce(config, args[2], args[3]);
            case "consume" -> consume(config, args[2], args[3]);
            default -> {
                try (var admin = Admin.create(config)) {
                    administer(admin, args[1], Arrays.copyOfRange(args, 2, args.length));
                }
            }
        }
    }

    static void signIn(Map<String, Object> config, Map<String, String> env) {
        String mechanism = env.get("SASL_MECHANISM");
        String module = mechanism.equals("PLAIN") ? "plain.PlainLoginModule" : "scram.ScramLoginModule";
        String login = "org.apache.kafka.common.security.%s required username=\"%s\" password=\"%s\";";
        config.putAll(Map.of("security.protocol", "SASL_SSL", "sasl.mechanism", mechanism));
        config.putAll(Map.of("ssl.truststore.type", "PEM", "ssl.truststore.location", env.get("CA_FILE")));
        config.put("sasl.jaas.config", login.formatted(module, env.get("SASL_USER"), env.get("SASL_PASSWORD")));
    }

    static void produce(Map<String, Object> config, String topic, String codec) throws Exception {
        JsonNode document = JSON.readTree(System.in);
        config.put("compression.type", codec);
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            var deliveries = new ArrayList<Future<RecordMetadata>>();
            for (JsonNode pair : document.get("records")) {
                var record = new ProducerRecord<>(topic, pair.get(0).asText(), pair.get(1).asText());
                for (JsonNode header : document.get("headers")) {
                    record.headers().add(header.get(0).asText(), header.get(1).asText().getBytes(UTF_8));
                }
                deliveries.add(producer.send(record));
            }
            for (var delivery : deliveries) {
                delivery.get();
            }
        }
    }

    static void consume(Map<String, Object> config, String topic, String group) throws Exception {
        config.putAll(Map.of("group.id", group, "group.protocol", GROUP_PROTOCOL, "auto.offset.reset", "earliest"));
        config.put("fetch.max.wait.ms", 100);
        config.put("isolation.level", System.getenv().getOrDefault("ISOLATION_LEVEL", "read_committed"));
        if (GROUP_PROTOCOL.equals("classic")) {
            config.put("heartbeat.interval.ms", 200);
        }
        var endOfInput = new FutureTask<>(System.in::readAllBytes);
        var watcher = new Thread(endOfInput);
        watcher.setDaemon(true);
        watcher.start();
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            List<Integer> reported = List.of();
            while (!endOfInput.isDone()) {
                var records = consumer.poll(Duration.ofMillis(100));
                var owned = consumer.assignment().stream().map(TopicPartition::partition).sorted().toList();
                if (!owned.equals(reported)) {
                    emit(Map.of("assigned", owned));
                    reported = owned;
                }
                for (var record : records) {
                    emit(Map.of("consumed", describe(record)));
                }
            }
        }
    }

    static Map<String, Object> describe(ConsumerRecord<String, String> record) {
        var headers = new ArrayList<List<String>>();
        record.headers().forEach(header -> headers.add(List.of(header.key(), new String(header.value(), UTF_8))));
        var described = new HashMap<String, Object>(Map.of("partition", record.partition(), "offset", record.offset()));
        described.putAll(Map.of("key", record.key(), "value", record.value(), "headers", headers));
        return described;
    }

    static void administer(Admin admin, String command, String[] operands) throws Exception {
        String topic = operands.length > 0 ? operands[0] : "";
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var answer = new TreeMap<Object, Object>();
        switch (command) {
            case "offsets" -> {
                var committed = admin.listConsumerGroupOffsets(operands[1]).partitionsToOffsetAndMetadata().get();
                committed.forEach((partition, position) -> answer.put(partition.partition(), position.offset()));
                emit(answer.values());
            }
            case "topics" -> {
                var topics = admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get();
                topics.forEach((name, description) -> answer.put(name, description.partitions().size()));
                emit(answer);
            }
            case "create" -> {
                var wanted = new NewTopic(topic, Integer.parseInt(operands[1]), (short) 1);
                admin.createTopics(List.of(wanted)).all().get();
            }
            case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
            case "grow" -> {
                var wanted = NewPartitions.increaseTo(Integer.parseInt(operands[1]));
                admin.createPartitions(Map.of(topic, wanted)).all().get();
            }
            case "configure" -> {
                var edits = new ArrayList<AlterConfigOp>();
                for (var config : JSON.readTree(System.in).properties()) {
                    var entry = new ConfigEntry(config.getKey(), config.getValue().asText());
                    edits.add(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
                }
                admin.incrementalAlterConfigs(Map.of(resource, edits)).all().get();
            }
            case "configs" -> {
                for (var entry : admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()) {
                    if (entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG) {
                        answer.put(entry.name(), entry.value());
                    }
                }
                emit(answer);
            }
            case "transactions" -> emit(transactions(admin, new TopicPartition(topic, 0)));
            case "fence" -> admin.fenceProducers(List.of(operands[0])).all().get();
            default -> throw new IllegalArgumentException("no command " + command);
        }
    }

    static Map<String, Object> transactions(Admin admin, TopicPartition partition) throws Exception {
        var firstOffsets = new HashMap<Long, Long>();
        for (var it : admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers()) {
            firstOffsets.put(it.producerId(), it.currentTransactionStartOffset().orElse(-1));
        }
        var ids = admin.listTransactions().all().get().stream().map(TransactionListing::transactionalId).toList();
        var answer = new TreeMap<String, Object>();
        admin.describeTransactions(ids).all().get().forEach((id, it) -> {
            var partitions = it.topicPartitions().stream().map(TopicPartition::partition).sorted().toList();
            answer.put(id, List.of(it.state().toString(), partitions, firstOffsets.get(it.producerId())));
        });
        return answer;
    }

    static void emit(Object value) throws Exception {
        OUT.println(JSON.writeValueAsString(value));
    }
}
