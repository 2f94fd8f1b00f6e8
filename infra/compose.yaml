# A team's platform on one machine. It has no default password: run infra/make-secrets first. See docs/deploy.md.
name: fewseg

x-fewseg: &fewseg
  image: fewseg:0.3.0
  pull_policy: never
  init: true
  restart: unless-stopped
  security_opt: [no-new-privileges:true]

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: fewseg
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?run infra/make-secrets}
  AWS_EC2_METADATA_DISABLED: "true"

x-client: &client
  <<: *s3
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: admin
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run infra/make-secrets}
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run infra/make-secrets}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets}
    volumes: [postgres:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 5s
      retries: 24

  s3:
    build: # MinIO as conda-forge builds it, which is also what the tests run.
      dockerfile_inline: |
        FROM mambaorg/micromamba:2
        RUN micromamba install --yes --name base --channel conda-forge minio-server && mkdir ~/objects
    restart: unless-stopped
    command: [minio, server, /home/mambauser/objects]
    environment:
      MINIO_ROOT_USER: fewseg
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?run infra/make-secrets}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [s3:/home/mambauser/objects]
    ports: [127.0.0.1:9000:9000]

  buckets:
    <<: *fewseg
    restart: "no"
    depends_on: [s3]
    environment:
      <<: *s3
      AWS_MAX_ATTEMPTS: "10" # while the store starts
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        for name in {"data", "artifacts"} - {bucket["Name"] for bucket in s3.list_buckets()["Buckets"]}:
            s3.create_bucket(Bucket=name)

  mlflow:
    <<: *fewseg
    depends_on:
      postgres: {condition: service_healthy}
      buckets: {condition: service_completed_successfully}
    command:
      - mlflow
      - server
      - --app-name=basic-auth
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=s3://artifacts
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
      - --workers=1
    environment:
      <<: *s3
      PGPASSWORD: ${POSTGRES_PASSWORD:?run infra/make-secrets}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run infra/make-secrets}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run infra/make-secrets}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    working_dir: /home/fewseg/.fewseg # MLflow keeps its users in the working folder.
    volumes: [users:/home/fewseg/.fewseg]
    networks: [default, database]
    ports: [127.0.0.1:5000:5000]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, http://127.0.0.1:5000/health]
      interval: 5s
      retries: 60

  ray:
    <<: *fewseg
    depends_on:
      mlflow: {condition: service_healthy}
    command: [ray, start, --head, --block, --dashboard-host=0.0.0.0, --disable-usage-stats]
    environment: *client
    shm_size: 4gb
    volumes: [runs:/home/fewseg/.fewseg]
    ports: [127.0.0.1:8265:8265]
    # gpus: all

  dashboard:
    <<: *fewseg
    depends_on: [ray]
    command: [fewseg, ui, --host=0.0.0.0, --port=8501, "--mlflow-url=http://127.0.0.1:5000"]
    environment:
      <<: *client
      RAY_ADDRESS: http://ray:8265
    ports: [127.0.0.1:8501:8501]

networks:
  default: {}
  database: {internal: true}

volumes:
  postgres: {}
  runs: {}
  s3: {}
  users: {}
